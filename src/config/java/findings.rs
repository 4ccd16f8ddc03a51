//! What the classes and beans of a project do in its gateway.

use std::path::{Path, PathBuf};

use ahash::{AHashMap, AHashSet};

use super::declarations::{Declaration, declarations};
use super::sources::{self, Search};

/// A longer chain of a project's own classes that extend each other is not followed.
const MAX_INHERITANCE_DEPTH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    GlobalFilter,
    SecurityChain,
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
    /// Empty if `file` is in no project.
    pub fn around(file: &Path) -> Self {
        let Some(module) = sources::module_of(file) else {
            return Self::default();
        };
        let mut declared = Vec::new();
        let failure = read_declarations(&module, &mut declared).err();
        Self {
            findings: findings(&declared),
            failure,
        }
    }
}

fn read_declarations(module: &Path, declared: &mut Vec<Declared>) -> Result<(), String> {
    let mut search = Search::start();
    let mut read = |search: &mut Search, folder: &Path| {
        search.read_code(folder, |file, code| {
            declared.extend(declarations(code).into_iter().map(|declaration| Declared {
                declaration,
                file: file.to_owned(),
                is_own: folder == module,
            }));
        })
    };
    read(&mut search, module)?;
    for dependency in search.dependencies(module)? {
        read(&mut search, &dependency)?;
    }
    Ok(())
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
        | "HttpHeadersFilter"
        | "SaReactorFilter"
        | "AuthenticationWebFilter"
        | "ReactiveLoadBalancerClientFilter"
        | "LoadBalancerClientFilter"
        | "NettyRoutingFilter" => Purpose::GlobalFilter,
        "SecurityWebFilterChain" => Purpose::SecurityChain,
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
        "Controller" => Purpose::Endpoints,
        _ => return None,
    })
}
