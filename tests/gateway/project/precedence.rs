//! Which files and variables are read, and which of them wins.

use super::*;

#[test]
fn each_file_of_a_project_overrides_those_that_spring_boot_reads_before_it() {
    let order = [
        "src/main/resources/bootstrap.yml",
        "src/main/resources/bootstrap-eu.properties",
        "src/main/resources/application.yaml",
        "src/main/resources/application.yml",
        "src/main/resources/application.properties",
        "src/main/resources/config/application.yml",
        "src/main/resources/application-eu.yml",
        "src/main/resources/config/application-eu.yml",
        "src/main/resources/application-live.yml",
        "application.yml",
        "config/application.yml",
        "config/redis/application.yml",
        "application-eu.properties",
    ];
    let project = Project::of(&[]).env("SPRING_APPLICATION_JSON", r#"{"routes": []}"#);
    for name in order {
        write(project.directory.path(), &[(name, "word: x")]);
        let text = project.prints("config --origins --profile eu,live", "word");
        let expected = format!("word: \"x\"  # {name}:1");
        assert_eq!(text.replace("./", "").lines().next(), Some(&*expected));
    }
}

#[test]
fn naming_one_of_springs_files_reads_the_others() {
    let project = Project::of(&[
        ("application.yml", ROUTES),
        ("application.properties", "server.port=9001"),
        ("bootstrap.yml", "server.workers: 3"),
    ]);
    for name in ["application.yml", "application.properties", "bootstrap.yml"] {
        let text = project.prints(&format!("config --config {name}"), "id: a");
        assert!(text.contains("port: 9001") && text.contains("workers: 3"));
    }
}

#[test]
fn springs_properties_beside_a_file_of_another_name_are_an_error() {
    Project::of(&[
        ("gateway.yaml", ROUTES),
        ("application.properties", "server.port=9001"),
    ])
    .expect(
        "check --config gateway.yaml",
        2,
        "`application.properties` stands beside this file",
    );
}

#[test]
fn a_folder_may_hold_our_own_file() {
    Project::of(&[("gateway.yaml", ROUTES)]).prints("check", "1 route");
}

#[test]
fn a_folder_with_no_configuration_is_named() {
    Project::of(&[("pom.xml", "")]).is_refused("this folder has no `application`");
}

#[test]
fn a_file_that_appears_in_the_folder_is_loaded() {
    let routes = "routes: [{id: a, uri: 'no://op', predicates: [Path=/], filters: ['Respond=200, ${word:old}']}]";
    let gateway = Gateway::start_with(|directory, command| {
        let main = Gateway::file(routes);
        write(directory, &[("src/main/resources/application.yml", &main)]);
        command.args(["--config", "."]);
    });
    assert_eq!(gateway.get("/").text(), "old");
    let properties = ("config/application.properties", "word=new");
    write(gateway.directory.path(), &[properties]);
    until("it is loaded", || gateway.get("/").text() == "new");
}

#[test]
fn an_import_may_be_properties_or_have_no_extension() {
    let main = format!("{ROUTES}spring.config.import: a.properties, file:b[.yaml]");
    let project = Project::of(&[
        ("application.yml", &main),
        ("a.properties", "server.port=9001"),
        ("b", "server.workers: 3"),
    ]);
    assert!(
        project
            .prints("config", "port: 9001")
            .contains("workers: 3")
    );
}

#[test]
fn the_environment_can_import_a_file() {
    Project::of(&[("application.yml", ROUTES), ("a.yml", "server.port: 9001")])
        .env("SPRING_CONFIG_IMPORT", "file:a.yml")
        .prints("config --origins", "server.port: 9001  # a.yml:1");
}

#[test]
fn a_placeholder_sees_the_profile_of_the_command_line() {
    let main = format!(
        "{ROUTES}spring.profiles.active: dev\nspring.config.import: classpath:${{spring.profiles.active}}.yml"
    );
    Project::of(&[("application.yml", &main), ("eu.yml", "server.port: 9001")])
        .prints("config --profile eu", "port: 9001");
}

#[test]
fn a_document_for_kubernetes_counts_only_there() {
    let main = format!(
        "{ROUTES}server.port: 9000\n---\nspring.config.activate.on-cloud-platform: kubernetes\nserver.port: 9001"
    );
    let project = Project::with_application(&main).env("KUBERNETES_SERVICE_HOST", "10.0.0.1");
    project.prints("config", "port: 9001");
    project.env("DYNO", "web.1").prints("config", "port: 9000");
}

fn with_a_route_in_the_environment(yaml: &str) -> Project {
    let variables = [
        ("ID", "b"),
        ("URI", "lb://users"),
        ("PREDICATES_0", "Path=/b/**"),
        ("FILTERS_0_NAME", "StripPrefix"),
        ("FILTERS_0_ARGS_PARTS", "1"),
        ("FILTERS[1]", "AddRequestHeader=X-Key, opensesame"),
    ];
    let mut project = Project::with_application(yaml).env(
        "SPRING_CLOUD_DISCOVERY_CLIENT_SIMPLE_INSTANCES_USERS_0_URI",
        "http://127.0.0.1:9",
    );
    for (name, value) in variables {
        project = project.env(&format!("SPRING_CLOUD_GATEWAY_ROUTES_0_{name}"), value);
    }
    project
}

#[test]
fn variables_build_a_list_that_replaces_the_files() {
    let project = with_a_route_in_the_environment(ROUTES);
    project.prints("explain /b/7", "Sent: GET http://127.0.0.1:9/7");
    project.prints("check", "the environment: warning: these `routes` replace");
}

#[test]
fn a_secret_in_a_list_of_variables_is_masked() {
    let project = with_a_route_in_the_environment(ROUTES);
    for command in ["config", "config --origins", "explain /b/7"] {
        assert!(!project.prints(command, "***").contains("opensesame"));
    }
}

#[test]
fn variables_do_not_drop_a_guard_in_silence() {
    let guarded = ROUTES.replace("]}]", "], filters: [IpFilter=10.0.0.0/8]}]");
    with_a_route_in_the_environment(&guarded).is_refused("`IpFilter` on line 1");
}

#[test]
fn a_list_of_variables_with_a_gap_is_an_error() {
    Project::with_application(ROUTES)
        .env("SPRING_CLOUD_GATEWAY_ROUTES_1_URI", "http://127.0.0.1:8")
        .is_refused("item 0 of its list is not");
}

#[test]
fn origins_name_the_variable_that_overrides_a_key() {
    let text = Project::with_application(&format!("{ROUTES}server.port: 9000"))
        .env("SERVER_PORT", "9001")
        .prints("config --origins", "SERVER_PORT: 9001  # the environment");
    assert!(!text.contains("9000"), "{text}");
}

#[test]
fn origins_name_the_placeholder_that_gave_a_value() {
    Project::with_application(&format!("{ROUTES}server.port: ${{PORT:9000}}"))
        .env("PORT", "9001")
        .prints(
            "config --origins",
            "server.port: 9001  # ./application.yml:2, from ${PORT:9000}",
        );
}

#[test]
fn the_modules_config_folder_counts_when_a_resource_is_named() {
    let main = "src/main/resources/application.yml";
    Project::of(&[
        (main, ROUTES),
        ("config/application.yml", "server.port: 9001"),
    ])
    .prints(&format!("config --config {main}"), "port: 9001");
}

#[test]
fn the_profiles_file_of_an_import_overrides_files_with_no_profile() {
    Project::of(&[
        (
            "application.yml",
            &format!("{ROUTES}spring.config.import: a.yml"),
        ),
        ("a.yml", "server.port: 9000"),
        ("a-eu.yml", "server.port: 9001"),
        ("config/application.yml", "server.port: 9002"),
    ])
    .prints("config --profile eu", "port: 9001");
}

#[test]
fn origins_name_the_variable_that_a_placeholder_reads_in_place_of_a_key() {
    Project::with_application(&format!(
        "{ROUTES}server.port: ${{app.port}}\napp.port: 9000"
    ))
    .env("APP_PORT", "9001")
    .prints(
        "config --origins",
        "app.port: \"${APP_PORT}\"  # the environment",
    );
}
