//! What a script can do to its request and response, and how it sits among other filters.

use std::io::BufRead;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::*;

#[test]
fn a_script_changes_the_request_and_the_response() {
    let backend = Backend::saying("hello");
    let gateway = before(
        &backend,
        r#"request:set_method("put")
        request:set_path("/v2" .. request.path)
        request:set_query("page", request:query("page") + 1)
        request:set_header("X-User", request:cookie("sid"))
        local response = chain()
        response:set_status(response.status + 1)
        response:set_header("X-Seen", request:header("x-user") .. " " .. request.route)
        return response"#,
    );
    let response = gateway.get_with("/a?keep=%7e&page=1", &["Cookie: sid=ann"]);
    assert_eq!(
        backend.last().first_line.trim(),
        "PUT /v2/a?keep=%7e&page=2 HTTP/1.1"
    );
    assert_eq!(backend.last().header("x-user"), "ann");
    assert_eq!(response.status, 201);
    assert_eq!(response.header("x-seen"), "ann api");
    assert_eq!(response.text(), "hello");
}

#[test]
fn a_script_answers_by_itself() {
    let backend = Backend::saying("hello");
    let gateway = before(
        &backend,
        r#"return {status = 418, headers = {["X-Tea"] = "green"}, json = {code = 7}}"#,
    );
    let response = gateway.get("/");
    assert_eq!(response.status, 418);
    assert_eq!(response.header("x-tea"), "green");
    assert_eq!(response.header("content-type"), "application/json");
    assert_eq!(response.json(), json!({"code": 7}));
    assert!(backend.seen().is_empty());
}

#[test]
fn a_route_lays_its_arguments_over_the_scripts_own() {
    let gateway = start_own(
        "args: {a: own, b: own}",
        "routes:
- {uri: 'no://op', predicates: [Path=/short], filters: ['Own=x, 2']}
- {uri: 'no://op', predicates: [Path=/long], filters: [{name: Own, args: {b: '${TEST_SECRET}', c: [1]}}]}",
        "return {status = 200, json = {args[1] or false, args[2] or false, args.a, args.b, args.c or false}}",
    );
    assert_eq!(
        gateway.get("/short").json(),
        json!(["x", "2", "own", "own", false])
    );
    assert_eq!(
        gateway.get("/long").json(),
        json!([false, false, "own", "hunter2", ["1"]])
    );
}

#[test]
fn both_bodies_can_be_replaced() {
    let backend = Backend::new(|request, connection| {
        connection.answer(200, &request.text());
    });
    let gateway = before(
        &backend,
        r#"local body = request:json()
        body.from = "gateway"
        request:set_json(body)
        local response = chain()
        response:set_json({data = response:json()})
        return response"#,
    );
    let body = r#"{"id": 1879048192000000123, "tags": []}"#;
    let response = post(&gateway, "/", &["Accept-Encoding: gzip"], body);
    assert_eq!(
        response.text(),
        r#"{"data":{"from":"gateway","id":1879048192000000123,"tags":[]}}"#
    );
    assert_eq!(backend.last().header("accept-encoding"), "");
}

fn post_chunks(gateway: &Gateway, chunks: &[&str]) -> Message {
    let mut body = String::new();
    for chunk in chunks.iter().chain(&[""]) {
        body += &format!("{:x}\r\n{chunk}\r\n", chunk.len());
    }
    post(gateway, "/", &["Transfer-Encoding: chunked"], &body)
}

#[test]
fn a_body_that_was_read_still_reaches_the_upstream() {
    let backend = Backend::saying("");
    let gateway = before(&backend, "assert(request:body() == 'abcd') return chain()");
    assert_eq!(post_chunks(&gateway, &["ab", "cd"]).status, 200);
    assert_eq!(backend.last().text(), "abcd");
}

#[test]
fn a_body_over_the_maximum_is_a_413() {
    let gateway = start_own(
        "max-body-size: 3",
        &route("no://op", "Own"),
        "request:body() return chain()",
    );
    assert_eq!(post(&gateway, "/", &[], "abcd").status, 413);
}

#[test]
fn a_body_that_was_read_in_part_is_never_passed_on_as_whole() {
    let backend = Backend::saying("");
    let body = "pcall(request.body, request) return chain()";
    let gateway = start_own("max-body-size: 3", &route(&backend, "Own"), body);
    assert_eq!(post_chunks(&gateway, &["ab", "cd", "ef"]).status, 413);
    assert!(backend.seen().is_empty());
}

#[test]
fn a_body_that_a_script_makes_counts_against_the_buffer_budget() {
    let yaml = format!("server.max-buffer-memory: 1MB\n{}", route("no://op", "Own"));
    let gateway = start_own(
        "",
        &yaml,
        "return {status = 200, body = string.rep('a', 2^21)}",
    );
    assert_eq!(gateway.get("/").failure(), "503 overloaded");
}

#[test]
fn text_in_a_header_or_a_path_stays_text() {
    let backend = Backend::saying("");
    let gateway = before(
        &backend,
        r#"request:set_header("X-Name", request:query("text"))
        request:set_path("/users/" .. request:query("text"))
        request:set_query("text", nil)
        return chain()"#,
    );
    gateway.get("/?text=a%0D%0AX-Admin:%201%3Fb%23c");
    assert_eq!(backend.last().header("x-name"), "a%0D%0AX-Admin: 1?b#c");
    assert_eq!(
        backend.last().target(),
        "/users/a%0D%0AX-Admin:%201%3Fb%23c"
    );
    assert_eq!(gateway.get("/?text=../admin").failure(), "400 bad_path");
}

#[test]
fn a_path_that_matches_only_by_one_reading_of_its_slashes_is_refused() {
    let body = "return {status = request:matches('/admin/**') and 403 or 200}";
    let gateway = before("no://op", body);
    assert_eq!(gateway.get("/admin/users").status, 403);
    assert_eq!(gateway.get("/files/a%2Fb").status, 200);
    assert_eq!(gateway.get("/admin%2Fusers").status, 400);
}

#[test]
fn a_failure_of_the_chain_stays_itself_unless_it_is_caught() {
    let gateway = before(
        format!("http://127.0.0.1:{}", free_port()),
        "if request.path == '/' then return chain() end
        local _, reason = pcall(chain)
        return {status = 200, body = reason}",
    );
    assert_eq!(gateway.get("/").failure(), "502 upstream_unreachable");
    assert_eq!(gateway.get("/caught").text(), "upstream_unreachable");
}

#[test]
fn limiters_use_the_principal_the_claims_and_the_variables_of_a_script() {
    let mut yaml = "routes:\n".to_owned();
    for (path, key) in [("a", "principal"), ("b", "claim:team"), ("c", "var:who")] {
        yaml += &format!(
            "- {{uri: 'no://op', predicates: [Path=/{path}], filters: [Own, 'TokenBucket=1/h, 1, {key}']}}\n"
        );
    }
    let gateway = start_own(
        "",
        &yaml,
        "local who = request:query('who')
        request:set_principal(who, {team = who})
        request:set_variable('who', who)
        return chain()",
    );
    for path in ["a", "b", "c"] {
        let statuses =
            ["ann", "bob", "ann"].map(|who| gateway.get(&format!("/{path}?who={who}")).status);
        assert_eq!(statuses, [200, 200, 429], "{path}");
    }
}

#[test]
fn no_client_can_send_the_headers_that_a_guard_writes() {
    let backend = Backend::saying("");
    let gateway = start_own(
        "authenticates: true",
        &format!(
            "routes:
- {{uri: '{backend}', predicates: [Path=/guarded], filters: [Own]}}
- {{uri: '{backend}', predicates: [Path=/open]}}"
        ),
        r#"if request:header("X-Token") == "good" then
          request:set_header("X-User", "ann")
          request:set_header("Accept-Language", "en")
        end
        local answer = chain()
        answer:set_header("X-Token", answer:header("X-User"))
        return answer"#,
    );
    for path in ["/guarded", "/open"] {
        gateway.get_with(
            path,
            &[
                "X-User: root",
                "X_User: root",
                "X-Token: bad",
                "Accept-Language: de",
            ],
        );
        let seen = ["x-user", "x_user", "x-token", "accept-language"]
            .map(|name| backend.last().header(name));
        assert_eq!(seen, ["", "", "bad", "de"], "{path}");
    }
}

#[test]
fn a_response_cache_keeps_the_callers_of_a_script_apart() {
    let backend = Backend::saying("");
    let gateway = start_own(
        "authenticates: true",
        &route(&backend, "LocalResponseCache=1h, Own"),
        "local who = request:header('X-Token')
        if not who then return {error = 'unauthenticated'} end
        request:remove_header('X-Token')
        request:set_principal(who)
        return chain()",
    );
    for who in ["ann", "ann", "bob"] {
        let response = gateway.get_with("/", &[&format!("X-Token: {who}")]);
        assert!(response.header("cache-control").starts_with("private"));
    }
    assert_eq!(backend.seen().len(), 2);
    assert_eq!(gateway.get("/").status, 401);
}

#[test]
fn each_attempt_of_a_retry_gets_the_scripts_changes_once() {
    for filters in [
        "Own, 'Retry=1, BAD_GATEWAY, POST'",
        "'Retry=1, BAD_GATEWAY, POST', Own",
    ] {
        let has_failed = AtomicBool::new(false);
        let backend = Backend::new(move |_, connection| {
            let is_second = has_failed.swap(true, Ordering::Relaxed);
            connection.answer(if is_second { 200 } else { 502 }, "");
        });
        let body = "request:add_header('X-Mark', 'a') request:set_body(request:body() .. '!') return chain()";
        let gateway = start_own("", &route(&backend, filters), body);
        assert_eq!(post(&gateway, "/", &[], "hi").status, 200, "{filters}");
        assert_eq!(backend.last().header("x-mark"), "a");
        assert_eq!(backend.last().text(), "hi!");
    }
}

#[test]
fn a_websocket_passes_through_a_script_that_reads_bodies() {
    let backend = Backend::manual();
    let gateway = before(
        &backend,
        "request:body() local response = chain() response:set_body(response:body()) return response",
    );
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket";
    let mut client = gateway.connect();
    client.begin("GET /", &[upgrade], "");
    let mut upstream = backend.take_request();
    upstream.send(format!(
        "HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n\r\n"
    ));
    assert_eq!(client.read_head().unwrap().status, 101);

    let mut line = String::new();
    client.send("ping\n");
    upstream.0.read_line(&mut line).unwrap();
    upstream.send("pong\n");
    client.0.read_line(&mut line).unwrap();
    assert_eq!(line, "ping\npong\n");
}

#[test]
fn a_response_to_head_does_not_describe_a_body_that_the_script_would_have_changed() {
    let backend = Backend::new(|_, connection| {
        connection.send("HTTP/1.1 200 OK\r\nContent-Length: 63\r\nETag: \"a\"\r\n\r\n");
    });
    for change in ["response:json()", "response:set_body('[]')"] {
        let body = format!("local response = chain() {change} return response");
        let gateway = before(&backend, &body);
        let head = gateway
            .connect()
            .begin("HEAD /", &[], "")
            .read_head()
            .unwrap();
        assert_eq!(head.status, 200);
        assert_eq!(
            ["content-length", "etag"].map(|name| head.header(name)),
            ["", ""]
        );
    }
}

#[test]
fn a_compressed_request_does_not_pass_for_one_with_no_json() {
    let gateway = before("no://op", "request:json() return chain()");
    let response = post(&gateway, "/", &["Content-Encoding: gzip"], "packed");
    assert_eq!(response.failure(), "400 bad_body");
}

#[test]
fn a_request_cannot_be_changed_once_it_is_sent() {
    assert_lua(
        "chain()
        fails('has been sent', request.set_header, request, 'X-A', 'b')
        fails('has been sent', request.set_path, request, '/a')",
    );
}

#[test]
fn a_method_must_be_called_with_a_colon() {
    assert_lua("fails('with a colon', request.set_header, 'X-A', 'b')");
}
