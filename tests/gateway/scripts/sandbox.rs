//! What a script cannot reach, keep or outlast.

use super::*;

/// `/bad` runs `code`, `/good` passes through the same script, and `/plain` has none.
#[track_caller]
fn assert_fails_alone(settings: &str, code: &str, logged: &str) {
    let backend = Backend::saying("");
    let gateway = start_own(
        settings,
        &format!(
            "routes:
- {{uri: '{backend}', predicates: [Path=/plain]}}
- {{uri: '{backend}', predicates: [Path=/**], filters: [Own]}}"
        ),
        &format!("if request.path == '/bad' then {code} end\nreturn chain()"),
    );
    for _ in 0..2 {
        let mut bad = gateway.connect();
        bad.begin("GET /bad", &[], "");
        assert_eq!(gateway.get("/plain").status, 200);
        assert_eq!(gateway.get("/good").status, 200);
        assert_eq!(bad.read().failure(), "500 script_failed");
    }
    gateway.await_log(&format!("own.lua:2: {logged}"));
    assert!(
        backend
            .seen()
            .iter()
            .all(|request| request.target() != "/bad")
    );
}

const OUT_OF_TIME: &str = "it has used more than its 30ms of CPU time";
const OUT_OF_MEMORY: &str = "it has used more than its 2097152 bytes";

#[test]
fn an_endless_loop_fails_alone() {
    assert_fails_alone("timeout: 30ms", "while true do end", OUT_OF_TIME);
}

#[test]
fn an_endless_loop_under_pcall_fails_alone() {
    let code = "while true do pcall(function() while true do end end) end";
    assert_fails_alone("timeout: 30ms", code, OUT_OF_TIME);
}

#[test]
fn an_endless_loop_in_an_error_handler_fails_alone() {
    let code = "local function spin() while true do end end xpcall(spin, spin)";
    assert_fails_alone("timeout: 30ms", code, OUT_OF_TIME);
}

#[test]
fn a_slow_pattern_fails_alone() {
    let code = "pcall(string.find, string.rep('a', 300), string.rep('a-', 20) .. 'b')";
    assert_fails_alone("timeout: 30ms", code, OUT_OF_TIME);
}

#[test]
fn runaway_memory_fails_alone() {
    let code = "local all = {} while true do all[#all + 1] = {} end";
    assert_fails_alone("memory: 2MB", code, OUT_OF_MEMORY);
}

#[test]
fn a_lack_of_memory_cannot_be_caught() {
    assert_fails_alone("memory: 2MB", "pcall(string.rep, 'a', 2^24)", OUT_OF_MEMORY);
}

#[test]
fn a_lack_of_memory_inside_a_library_cannot_be_caught() {
    let code = "pcall(json.decode, '[' .. string.rep('{},', 100000) .. '0]')";
    assert_fails_alone("memory: 2MB", code, OUT_OF_MEMORY);
}

#[test]
fn an_endless_loop_of_calls_fails_alone() {
    let code = "while true do pcall(redis.call, 'PING') end";
    assert_fails_alone("", code, "it has made more than 100 calls");
}

#[test]
fn an_error_fails_alone_and_logs_its_line() {
    assert_fails_alone(
        "",
        "request:set_header('X-A', {})",
        "expected text or a number, got table",
    );
}

#[test]
fn a_script_that_returns_nothing_lets_nothing_through() {
    let backend = Backend::saying("");
    let gateway = before(&backend, "");
    assert_eq!(gateway.get("/").failure(), "500 script_failed");
    gateway.await_log("it returned nil");
    assert!(backend.seen().is_empty());
}

#[test]
fn a_long_run_gives_the_workers_other_requests_a_turn() {
    let gateway = start_own(
        "timeout: 10s",
        &route("no://op", "Own"),
        "if request.path == '/stop' then cache.set('stop', true, 60) end
        log.info('began', request.path)
        while not cache.get('stop') do end
        return chain()",
    );
    let mut spinning = gateway.connect();
    spinning.begin("GET /spin", &[], "");
    gateway.await_log("began /spin");
    assert_eq!(gateway.get("/stop").status, 200);
    assert_eq!(spinning.read().status, 200);
}

#[test]
fn the_variables_of_a_file_and_of_its_modules_do_not_outlast_a_request() {
    let own = "local counter = require('counter')\nlocal count = 0\n".to_owned()
        + &script(
            "count += 1 counter.add() require('./counter').add()
            return {status = 200, body = count .. ' ' .. counter.count}",
        );
    let counter = "local M = {count = 0} function M.add() M.count += 1 end return M";
    let gateway = start_with_files(
        &format!("scripts: {{Own: own.lua}}\n{}", route("no://op", "Own")),
        &[("own.lua", &own), ("counter.lua", counter)],
    );
    for _ in 0..3 {
        assert_eq!(gateway.get("/").text(), "1 2");
    }
}

#[test]
fn requests_that_overlap_each_have_their_own_request_and_response() {
    let gate = Gate::default();
    let backend = gate.backend();
    let gateway = before(
        &backend,
        "local response = chain() response:set_header('X-Path', request.path) return response",
    );
    let mut held = gateway.connect();
    held.begin("GET /hold", &[], "");
    until("the first request waits", || backend.seen().len() == 1);
    assert_eq!(gateway.get("/other").header("x-path"), "/other");
    gate.open();
    assert_eq!(held.read().header("x-path"), "/hold");
}

#[test]
fn every_table_that_requests_share_is_frozen() {
    assert_lua(
        r#"local seen = {}
        local function visit(value, name)
          if type(value) ~= "table" or seen[value] then return end
          seen[value] = true
          assert(table.isfrozen(value), name)
          visit(getmetatable(value), name .. "'s metatable")
          for key, inner in next, value do visit(inner, tostring(key)) end
        end
        visit(_G, "_G")
        visit(request, "request")
        visit(chain(), "response")
        visit(args, "args")
        visit(getmetatable(""), "strings")
        visit(getmetatable(json.array()), "lists")
        assert(not getmetatable(json.integer("9007199254740993")))
        fails("readonly", function() leaked = 1 end)"#,
    );
}

#[test]
fn the_cache_cannot_hold_a_request_or_a_function() {
    assert_lua(
        "fails('function', cache.set, 'a', request, 60)
        fails('function', cache.set, 'a', chain, 60)",
    );
}

#[test]
fn there_are_no_files_processes_or_ways_to_load_code() {
    assert_lua(
        "for _, name in {'io', 'debug', 'coroutine', 'package', 'load', 'loadstring', 'dofile', 'getfenv', 'setfenv'} do
          assert(_G[name] == nil, name)
        end
        assert(not (os.getenv or os.execute or os.exit))
        fails('in quotes', require, '/etc/' .. 'passwd')",
    );
}

#[test]
fn one_call_cannot_be_given_work_without_end() {
    assert_lua(
        "local wide = {'a'}
        for _ = 1, 60 do wide = {wide, wide} end
        local line = string.rep('a', 2^16)
        fails('longer than', json.encode, table.create(1000, line))
        fails('too long', string.find, string.rep('a', 2^20), line .. 'b', 1, true)
        fails('too many', table.move, {}, 1, 2^30, 2)
        fails('more than 256KB', function() while true do request:add_header('X-A', line) end end)
        log.info(wide)",
    );
}

#[test]
fn the_log_gets_one_line_with_no_secret_in_it() {
    let gateway = start_own(
        "args: {key: a-long-secret-value}",
        &route("no://op", "Own"),
        "log.warn('one\\ntwo', args.key, {a = 1}) return chain()",
    );
    gateway.get("/");
    gateway.await_log(r#"{"a":1}"#);
    assert!(gateway.log().contains("script Own on route `api`: one two"));
    assert!(!gateway.log().contains("a-long-secret-value"));
}

#[test]
fn a_key_that_a_route_gives_a_script_is_masked() {
    let gateway = start_own(
        "",
        &route("no://op", "{name: Own, args: {key: 0123456789abcdef}}"),
        "log.warn(args.key, 'was used') return chain()",
    );
    gateway.get("/");
    gateway.await_log("was used");
    assert!(!gateway.log().contains("0123456789abcdef"));
    let routes = gateway.admin("GET /api/routes", "").text();
    assert!(
        routes.contains("Own") && !routes.contains("0123456789abcdef"),
        "{routes}"
    );
}
