//! What `check` says of a project's code.

use super::*;

const APPLICATION: &str = "src/main/resources/application.yml";
const GLOBAL_FILTER: &str = "package shop;

@Component
public class AuthFilter implements Ordered, GlobalFilter {}";
const SCRIPT: &str = "return function(request, chain) return chain() end";

/// A project with one file of code, and `yaml` after its routes.
fn with_code(name: &str, code: &str, yaml: &str) -> Project {
    let language = if name.ends_with(".kt") {
        "kotlin"
    } else {
        "java"
    };
    Project::of(&[
        ("pom.xml", "<project/>"),
        (APPLICATION, &format!("{ROUTES}{yaml}")),
        ("src/main/resources/auth.lua", SCRIPT),
        (&format!("src/main/{language}/{name}"), code),
    ])
}

fn with_global_filter(yaml: &str) -> Project {
    with_code("AuthFilter.java", GLOBAL_FILTER, yaml)
}

#[test]
fn a_global_filter_is_an_error_with_its_file_and_line() {
    for config in [".", APPLICATION] {
        with_global_filter("").expect(
            &format!("check --config {config}"),
            2,
            "src/main/java/AuthFilter.java:4: error: `AuthFilter` is a filter that runs on every request",
        );
    }
}

#[test]
fn a_gateway_does_not_start_without_the_guards_of_its_project() {
    let project = with_global_filter("");
    let output = run(project.directory.path(), &["run", "--config", "."]);
    assert!(output.code == 2 && output.text.contains("`AuthFilter`"));
}

#[test]
fn acknowledged_code_is_not_named() {
    for name in ["AuthFilter", "java"] {
        let text =
            with_global_filter(&format!("acknowledge: [{name}]")).prints("check", "is valid");
        assert!(!text.contains("AuthFilter"), "{text}");
    }
}

#[test]
fn guards_are_found_however_they_are_declared() {
    let java = [
        "class C { @Bean @Order(value = -1) public GlobalFilter guard() { return null; } }",
        "class C { @Bean(name = \"x\") SecurityWebFilterChain guard(ServerHttpSecurity http) {} }",
        "abstract class Base<T> implements WebFilter {} class guard extends Base<String> {}",
        "class guard implements GlobalFilter {} class C { @Bean GlobalFilter g() { return new guard(); } }",
        "class C { char c = '\"'; String s = \"/**\"; } class guard extends OncePerRequestFilter {}",
        "class C { @Bean RouteLocator guard(RouteLocatorBuilder b) { b.route(f -> f.filter(auth)); } }",
    ];
    let kotlin = [
        "class guard(private val map: Map<String, Int>) : Ordered, GlobalFilter { }",
        "class C { @Bean fun guard() = GlobalFilter { e, c -> c.filter(e) } }",
        "class C { @Bean fun guard(http: ServerHttpSecurity) = http { } }",
    ];
    let files = java.map(|code| ("C.java", code));
    for (name, code) in files.into_iter().chain(kotlin.map(|code| ("C.kt", code))) {
        let text = with_code(name, code, "").is_refused("error: `guard` ");
        assert!(text.ends_with("1 error\n"), "{code}\n{text}");
    }
}

#[test]
fn comments_literals_and_mere_uses_are_not_findings() {
    let code = "import x.GlobalFilter;
// class A implements GlobalFilter {}
/* class B implements GlobalFilter {} */
class C implements Comparator<GlobalFilter> {
    String s = \"class D implements GlobalFilter {\";
    Object o = GlobalFilter.class;
    @Bean Audit audit(List<GlobalFilter> filters) { return null; }
}";
    let project = with_code("C.java", code, "");
    write(
        project.directory.path(),
        &[("src/test/java/T.java", GLOBAL_FILTER)],
    );
    assert!(!project.prints("check", "is valid").contains(".java"));
}

#[test]
fn code_that_guards_nothing_is_a_warning_with_its_replacement() {
    for (code, advice) in [
        (
            "class TagGatewayFilterFactory extends AbstractGatewayFilterFactory<C> {}",
            "write a script `Tag`",
        ),
        (
            "class C { @Bean KeyResolver byUser() {} }",
            "key-resolvers: {byUser:",
        ),
        (
            "class C { @Bean RouteLocator all(RouteLocatorBuilder b) {} }",
            "write them under `routes`",
        ),
        ("@RestController class Fallback {}", "`Respond`"),
    ] {
        with_code("C.java", code, "").prints("check", advice);
    }
}

#[test]
fn a_java_filter_with_the_name_of_a_built_in_one_is_an_error() {
    let code = "class IpFilterGatewayFilterFactory extends AbstractGatewayFilterFactory<C> {}";
    with_code("C.java", code, "default-filters: [IpFilter=10.0.0.0/8]")
        .is_refused("the built-in one of that name would run in its place");
}

#[test]
fn the_libraries_of_the_build_are_searched_and_its_other_applications_are_not() {
    let text = Project::of(&[
        ("pom.xml", "<project/>"),
        (&format!("other/{APPLICATION}"), ROUTES),
        (&format!("gateway/{APPLICATION}"), ROUTES),
        ("libs/common/src/main/java/A.java", GLOBAL_FILTER),
        (
            "other/src/main/java/B.java",
            "class Other implements GlobalFilter {}",
        ),
    ])
    .expect(
        "check --config gateway",
        2,
        "libs/common/src/main/java/A.java:4",
    );
    assert!(!text.contains("Other"), "{text}");
}

#[test]
fn the_code_of_a_service_beside_our_own_file_is_not_searched() {
    Project::of(&[
        ("pom.xml", "<project/>"),
        ("gateway.yaml", ROUTES),
        ("src/main/java/A.java", GLOBAL_FILTER),
    ])
    .prints("check --config gateway.yaml", "is valid");
}

#[test]
fn a_search_that_cannot_be_finished_is_an_error() {
    with_code("Huge.java", &" ".repeat(3 << 20), "").is_refused("Huge.java is larger than 2 MiB");
}

#[test]
fn a_script_replaces_a_global_filter_only_as_a_default_filter() {
    let script = "scripts: {AuthFilter: auth.lua}\n";
    with_global_filter(script).is_refused("is not a default filter");
    with_global_filter(&format!("{script}default-filters: [AuthFilter]"))
        .prints("check", "is valid");
}

#[test]
fn a_security_chain_is_not_taken_for_the_filter_that_it_adds() {
    let code = "class Audit implements WebFilter {}
class C { @Bean SecurityWebFilterChain guard() { return http.addFilterAt(new Audit()); } }";
    with_code("C.java", code, "acknowledge: [Audit]").is_refused("`guard` is a security chain");
}

#[test]
fn the_manuals_project_gets_from_check_to_its_first_request() {
    let page = include_str!("../../../docs/spring.md");
    let blocks = page.split("```yaml partial\n").skip(1);
    let examples: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    let code = "class StripInnerFilter implements GlobalFilter {}";
    let backend = Backend::saying("order");
    let services = examples[1].replace("http://127.0.0.1:9001", &backend.to_string());
    let own = Gateway::file(&(services + examples[2]));
    let gateway = Gateway::start_with(|directory, command| {
        let files = [
            (APPLICATION, examples[0]),
            ("src/main/java/StripInnerFilter.java", code),
            ("config/application.yml", &own),
        ];
        write(directory, &files);
        command.args(["--config", "."]);
    });
    let response = gateway.get_with("/api/orders/7", &["From-Source: inner"]);
    assert_eq!(response.status, 200);
    assert_eq!(backend.last().header("from-source"), "");
}

#[test]
fn kotlins_own_ways_to_make_a_guard_are_found() {
    for code in [
        "class C { @Bean fun auth() = object : Ordered, GlobalFilter { } }",
        "class Auth(private val x: X) : CoWebFilter() { }",
        "val all = beans { bean<GlobalFilter> { GlobalFilter { e, c -> deny(e) } } }",
        "val s = \"${base.removeSuffix(\"/**\")}\"\nclass Auth : GlobalFilter { }",
        "import a.GlobalFilter as Global\nclass Auth : Global",
        "// old line ends\rclass Auth : GlobalFilter",
        "/* /** old */ class Old : GlobalFilter */ class Auth : GlobalFilter",
    ] {
        let text = with_code("C.kt", code, "").is_refused("runs on every request");
        assert!(text.ends_with("1 error\n"), "{code}\n{text}");
    }
}

#[test]
fn spring_security_with_no_chain_is_an_error() {
    with_code("C.java", "@EnableWebFluxSecurity class C {}", "")
        .is_refused("turns on Spring Security");
    Project::of(&[
        ("pom.xml", "spring-boot-starter-security"),
        (APPLICATION, ROUTES),
    ])
    .is_refused("pom.xml:1: error: `spring-boot-starter-security`");
}

#[test]
fn a_route_in_code_is_an_error_however_it_gets_its_filter() {
    for call in ["filters(f -> f.filters(auth))", "before(Auth::require)"] {
        let code = format!("class C {{ @Bean RouteLocator all() {{ return r.{call}; }} }}");
        with_code("C.java", &code, "").is_refused("builds routes with filters");
    }
}

#[test]
fn the_code_is_searched_however_the_projects_files_are_reached() {
    let project = Project::of(&[
        (&format!("shop/{APPLICATION}"), ROUTES),
        (
            "shop/build.gradle.kts",
            "implementation(libs.spring.cloud.starter.gateway)",
        ),
        ("shop/src/main/java/A.java", GLOBAL_FILTER),
        ("shop/target/classes/application.yml", ROUTES),
        ("shop/deploy/k8s/gateway.yaml", ROUTES),
        (
            "gateway.yaml",
            &format!("spring.config.import: shop/{APPLICATION}"),
        ),
    ]);
    let folder = project.directory.path();
    std::os::unix::fs::symlink(
        folder.join("shop").join(APPLICATION),
        folder.join("link.yml"),
    )
    .unwrap();
    for config in [
        "gateway.yaml",
        "link.yml",
        "shop/target/classes",
        "shop/deploy/k8s",
    ] {
        project.expect(&format!("check --config {config}"), 2, "`AuthFilter`");
    }
}

#[test]
fn check_says_whose_code_it_searched() {
    with_code("C.java", "", "").prints("check", "Searched the code of /");
    Project::with_application(ROUTES).prints("check", "No code was searched");
}

#[test]
fn a_profile_does_not_drop_what_replaces_a_global_filter() {
    for filter in ["RemoveRequestHeader=From-Source", "Auth"] {
        let yaml = format!(
            "scripts: {{Auth: auth.lua}}\ndefault-filters: [{filter}]\n---\ndefault-filters: [PreserveHostHeader]"
        );
        with_code("C.java", "", &yaml).is_refused("would not run");
    }
}
