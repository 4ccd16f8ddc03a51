//! What the classes and beans of a project do in its gateway.

use std::path::{Path, PathBuf};

use ahash::{AHashMap, AHashSet};

use super::declarations::{Declaration, declarations};
use super::sources::{self, Search};
use super::tokens::Language;

/// A longer chain of a project's own classes that extend each other is not followed.
const MAX_INHERITANCE_DEPTH: usize = 16;
const SECURITY_STARTER: &str = "spring-boot-starter-security";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    GlobalFilter,
    SecurityChain,
    /// Spring Security with no chain of the project's, which then asks for a login on every request.
    DefaultSecurity,
    FilterFactory,
    PredicateFactory,
    KeyResolver,
    Routes,
    /// Routes whose code adds filters of its own.
    FilteredRoutes,
    RouteStore,
    Endpoints,
    ErrorHandler,
    Cors,
    Sentinel,
}

pub struct Finding {
    pub purpose: Purpose,
    /// That of the class, or of the `@Bean` method.
    pub name: String,
    pub file: PathBuf,
    pub line: u32,
}

#[derive(Default)]
pub struct Scan {
    pub findings: Vec<Finding>,
    /// The folders of the modules that were read.
    pub modules: Vec<PathBuf>,
    /// Why not all of the code was read, if that is so.
    pub failure: Option<String>,
}

/// A declaration with its file.
struct Declared {
    declaration: Declaration,
    file: PathBuf,
    /// It is in the gateway's module, and not in one that this depends on.
    is_own: bool,
}

impl Scan {
    /// Empty if none of `files` is in a project.
    pub fn around<'a>(files: impl Iterator<Item = &'a Path>) -> Self {
        let mut own: Vec<_> = files.filter_map(sources::module_of).collect();
        own.sort();
        own.dedup();
        let mut scan = Self::default();
        let mut declared = Vec::new();
        scan.failure = scan.read_modules(&own, &mut declared).err();
        scan.findings = findings(&declared);
        scan.findings
            .extend(own.iter().find_map(|module| security_starter(module)));

        let has_chain = scan
            .findings
            .iter()
            .any(|finding| finding.purpose == Purpose::SecurityChain);
        let mut is_default_wanted = !has_chain;
        scan.findings.retain(|finding| {
            finding.purpose != Purpose::DefaultSecurity || std::mem::take(&mut is_default_wanted)
        });
        scan
    }

    fn read_modules(
        &mut self,
        own: &[PathBuf],
        declared: &mut Vec<Declared>,
    ) -> Result<(), String> {
        let mut search = Search::start();
        for module in own {
            self.read_module(module, true, &mut search, declared)?;
        }
        for module in own {
            for dependency in search.dependencies(module)? {
                if !self.modules.contains(&dependency) {
                    self.read_module(&dependency, false, &mut search, declared)?;
                }
            }
        }
        Ok(())
    }

    fn read_module(
        &mut self,
        module: &Path,
        is_own: bool,
        search: &mut Search,
        declared: &mut Vec<Declared>,
    ) -> Result<(), String> {
        self.modules.push(module.to_owned());
        search.read_code(module, |file, code| {
            let language = match file.extension() {
                Some(extension) if extension == "kt" => Language::Kotlin,
                _ => Language::Java,
            };
            for declaration in declarations(code, language) {
                declared.push(Declared {
                    declaration,
                    file: file.to_owned(),
                    is_own,
                });
            }
        })
    }
}

fn security_starter(module: &Path) -> Option<Finding> {
    let build = sources::build_text(module);
    let index = build
        .lines()
        .position(|line| line.contains(SECURITY_STARTER))?;
    Some(Finding {
        purpose: Purpose::DefaultSecurity,
        name: SECURITY_STARTER.to_owned(),
        file: sources::build_file(module)?,
        line: index as u32 + 1,
    })
}

fn findings(declared: &[Declared]) -> Vec<Finding> {
    let classes = purposes_of_classes(declared);
    let concrete: AHashSet<_> = declared
        .iter()
        .map(|declared| &declared.declaration)
        .filter(|declaration| !declaration.is_bean && !declaration.is_abstract)
        .map(|class| &*class.name)
        .filter(|name| classes.contains_key(name))
        .collect();
    let mut findings = Vec::new();
    for item in declared {
        let declaration = &item.declaration;
        let Some(purpose) = purpose_of(item, &classes) else {
            continue;
        };
        // A bean that only makes one of the project's classes is reported as that class.
        let is_such_a_class =
            |name: &String| concrete.contains(&**name) && classes.get(&**name) == Some(&purpose);
        let mut mentioned = declaration.types.iter().chain(&declaration.body);
        let is_repeat = declaration.is_bean && mentioned.any(is_such_a_class);
        if !declaration.is_abstract && !is_repeat {
            findings.push(Finding {
                purpose,
                name: declaration.name.clone(),
                file: item.file.clone(),
                line: declaration.line,
            });
        }
    }
    findings
}

/// By name. Each round finds the classes that extend those of the round before.
fn purposes_of_classes(declared: &[Declared]) -> AHashMap<&str, Purpose> {
    let mut classes = AHashMap::new();
    for _ in 0..MAX_INHERITANCE_DEPTH {
        let known = classes.len();
        for item in declared.iter().filter(|item| !item.declaration.is_bean) {
            if let Some(purpose) = purpose_of(item, &classes) {
                classes.insert(&*item.declaration.name, purpose);
            }
        }
        if classes.len() == known {
            break;
        }
    }
    classes
}

fn purpose_of(item: &Declared, classes: &AHashMap<&str, Purpose>) -> Option<Purpose> {
    let declaration = &item.declaration;
    let of_type = |name: &String| {
        // A shared module also holds code for the services, which the gateway does not run.
        let own = || purpose_in_own_module(name).filter(|_| item.is_own);
        purpose_of_type(name)
            .or_else(own)
            .or_else(|| classes.get(&**name).copied())
    };
    let has_parameter = |name: &str| declaration.parameters.iter().any(|word| word == name);
    let purpose = match declaration.types.iter().find_map(of_type) {
        Some(purpose) => purpose,
        None if has_parameter("ServerHttpSecurity") => Purpose::SecurityChain,
        None if has_parameter("RouteLocatorBuilder") => Purpose::Routes,
        None => return None,
    };
    let makes = |name: &str| declaration.body.iter().any(|word| word == name);
    Some(match purpose {
        Purpose::GlobalFilter if makes("SentinelGatewayFilter") => Purpose::Sentinel,
        Purpose::Routes if declaration.adds_filters => Purpose::FilteredRoutes,
        other => other,
    })
}

fn purpose_of_type(name: &str) -> Option<Purpose> {
    Some(match name {
        "GlobalFilter"
        | "WebFilter"
        | "CoWebFilter"
        | "HttpHeadersFilter"
        | "SaReactorFilter"
        | "AuthenticationWebFilter"
        | "ReactiveLoadBalancerClientFilter"
        | "LoadBalancerClientFilter"
        | "NettyRoutingFilter" => Purpose::GlobalFilter,
        "SecurityWebFilterChain" => Purpose::SecurityChain,
        "@EnableWebFluxSecurity" => Purpose::DefaultSecurity,
        "KeyResolver" => Purpose::KeyResolver,
        "RouteLocator" => Purpose::Routes,
        "RouteDefinitionRepository" | "RouteDefinitionLocator" => Purpose::RouteStore,
        "ErrorWebExceptionHandler"
        | "WebExceptionHandler"
        | "DefaultErrorWebExceptionHandler"
        | "AbstractErrorWebExceptionHandler" => Purpose::ErrorHandler,
        "CorsWebFilter" => Purpose::Cors,
        "SentinelGatewayFilter" => Purpose::Sentinel,
        _ if name.ends_with("GatewayFilterFactory") => Purpose::FilterFactory,
        _ if name.ends_with("RoutePredicateFactory") => Purpose::PredicateFactory,
        _ => return None,
    })
}

/// The types of the servlet variant, and those that any web application has.
fn purpose_in_own_module(name: &str) -> Option<Purpose> {
    Some(match name {
        "Filter"
        | "HttpFilter"
        | "OncePerRequestFilter"
        | "GenericFilterBean"
        | "FilterRegistrationBean"
        | "HandlerInterceptor"
        | "SaServletFilter"
        | "ZuulFilter" => Purpose::GlobalFilter,
        "SecurityFilterChain" | "WebSecurityConfigurerAdapter" => Purpose::SecurityChain,
        "FilterSupplier" | "SimpleFilterSupplier" => Purpose::FilterFactory,
        "RouterFunction" => Purpose::Routes,
        "@Controller" | "@RestController" => Purpose::Endpoints,
        "@EnableWebSecurity" => Purpose::DefaultSecurity,
        _ => return None,
    })
}
