//! The functions that need no request.

use super::*;

#[test]
fn json_keeps_64_bit_integers_nulls_and_empty_lists() {
    assert_lua(
        r#"local text = '{"a":[],"b":{},"c":null,"d":[1,2.5,null],"max":18446744073709551615,"min":-9223372036854775808,"n":9007199254740992}'
        local value = json.decode(text)
        assert(json.encode(value) == text, json.encode(value))
        assert("id:" .. value.max == "id:18446744073709551615")
        assert(value.min == json.integer("-9223372036854775808") and value.min ~= value.max)
        assert(value.c == json.null)"#,
    );
}

#[test]
fn json_refuses_what_it_cannot_hold() {
    assert_lua(
        r#"assert(json.decode("{} x") == nil)
        assert(json.decode(string.rep("[", 1000)) == nil)
        local circle = {} circle.next = circle
        fails("too deeply", json.encode, circle)
        fails("must be a list", json.encode, {1, a = 2})
        fails("NaN", json.encode, 0 / 0)
        fails("UTF-8", json.encode, "\255")"#,
    );
}

/// From RFC 1321, FIPS 180 and RFC 4231.
#[test]
fn hashes_give_the_published_values() {
    assert_lua(
        r#"assert(hex.encode(crypto.hash("md5", "abc")) == "900150983cd24fb0d6963f7d28e17f72")
        assert(hex.encode(crypto.hash("sha1", "abc")) == "a9993e364706816aba3e25717850c26c9cd0d89d")
        assert(hex.encode(crypto.hmac("sha256", "Jefe", "what do ya want for nothing?"))
          == "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843")"#,
    );
}

/// The values for CBC and ECB are `openssl enc`'s, and GCM's is test case 2 of its specification.
#[test]
fn aes_agrees_with_other_implementations() {
    assert_lua(
        r#"local key, iv = "0123456789abcdef", "fedcba9876543210"
        local function zeros(count) return string.rep("\0", count) end
        local function check(mode, own_key, own_iv, plain, expected)
          assert(hex.encode(crypto.encrypt(mode, own_key, plain, own_iv)) == expected, mode)
          assert(crypto.decrypt(mode, own_key, hex.decode(expected), own_iv) == plain, mode)
          for _, broken in {"", "short", zeros(32)} do
            assert(crypto.decrypt(mode, own_key, broken, own_iv) == nil, mode)
          end
        end
        check("aes-cbc", key, iv, "hello", "7bedceb0655f38941069789f36462091")
        check("aes-ecb", key, nil, "hello", "674c7ef38e78cabd9cec9c125823a639")
        check("aes-gcm", zeros(16), zeros(12), zeros(16), "0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf")"#,
    );
}

#[test]
fn encodings_go_both_ways() {
    assert_lua(
        r#"assert(base64.encode("\251\255") == "+/8=" and base64.decode("+/8") == "\251\255")
        assert(base64.encode_url("\251\255") == "-_8" and base64.decode_url("-_8=") == "\251\255")
        assert(base64.decode("YW\r\nJj\n") == "abc" and base64.decode("!") == nil and hex.decode("f") == nil)
        assert(url.escape("a b/é") == "a%20b%2F%C3%A9" and url.unescape("a%20b+") == "a b+")
        assert(url.encode_form({b = {1, 2}, a = "x&y"}) == "a=x%26y&b=1&b=2")
        assert(url.decode_form("a=x+y&a=z").a == "x y")"#,
    );
}

#[test]
fn a_token_must_meet_each_rule_that_is_not_lifted() {
    assert_lua(
        r#"local long = string.rep("k", 32)
        local function token(claims, secret, algorithm)
          local text = base64.encode_url(json.encode({alg = algorithm or "HS256"})) .. "." .. base64.encode_url(json.encode(claims))
          return text .. "." .. base64.encode_url(crypto.hmac("sha256", secret, text))
        end
        local good = {sub = "ann", iss = "us", aud = "shop", exp = time.now() + 10}
        assert(jwt.verify(token(good, long), {secret = long, issuer = "us", audiences = "shop"}).sub == "ann")
        assert(not jwt.verify(token(good, long .. "x"), {secret = long}))
        assert(not jwt.verify(token(good, long, "none"), {secret = long}))
        assert(not jwt.verify(token(good, long), {secret = long, issuer = "them"}))
        assert(not jwt.verify(token(good, long), {secret = long, audiences = {"bank"}}))
        assert(not jwt.verify(token(good, long), {secret = long, algorithms = {"HS512"}}))
        assert(not jwt.verify(token({exp = time.now() - 61}, long), {secret = long, require_exp = false}))
        assert(not jwt.verify(token({}, long), {secret = long}))
        assert(not jwt.verify(token(good, "short"), {secret = "short"}))
        assert(jwt.verify(token({}, "short"), {secret = "short", require_exp = false, allow_short_secret = true}))
        fails("`audience` is not known", jwt.verify, "", {secret = long, audience = "shop"})"#,
    );
}

#[test]
fn the_cache_holds_copies_for_their_lifetime() {
    assert_lua(
        r#"local user = {name = "ann"}
        cache.set("user", user, 60)
        user.name = "bob"
        assert(cache.get("user").name == "ann")
        cache.set("bytes", "\255", 60)
        assert(cache.get("bytes") == "\255")
        cache.delete("bytes")
        cache.set("user", user, 0)
        assert(cache.get("bytes") == nil and cache.get("user") == nil)"#,
    );
}

#[test]
fn the_cache_stays_within_its_size() {
    let gateway = start_own(
        "cache-size: 256KB",
        &route("no://op", "Own"),
        "local value, kept = string.rep('a', 1024), 0
        for key = 1, 2000 do cache.set(key, value, 60) end
        for key = 1, 2000 do kept += cache.get(key) and 1 or 0 end
        return {status = 200, json = kept}",
    );
    let kept = gateway.get("/").json().as_u64().unwrap();
    assert!((1..=256).contains(&kept), "{kept}");
}

#[test]
fn framing_headers_and_malformed_names_cannot_be_written() {
    assert_lua(
        r#"fails("writes `Content-Length` itself", request.set_header, request, "Content-Length", 1)
        fails("itself", request.add_header, request, "transfer-encoding", "chunked")
        fails("not the name", request.set_header, request, "X-A: b\r\nX-C", "d")
        fails("padded", request.set_principal, request, " admin")
        fails("json.null", request.set_principal, request, json.null)"#,
    );
}

#[test]
fn the_manual_and_the_type_definitions_name_the_whole_interface() {
    let manual = include_str!("../../../docs/scripts.md");
    let types = run_with_files(&[], &["script", "types"]).text;
    let gateway = before(
        "no://op",
        "local names = {}
        local function add(prefix, library) for name in pairs(library) do table.insert(names, prefix .. name) end end
        add(':', request)
        add(':', chain())
        for _, name in {'base64', 'cache', 'crypto', 'hex', 'http', 'json', 'jwt', 'log', 'redis', 'time', 'url'} do
          add(name .. '.', _G[name])
        end
        return {status = 200, json = names}",
    );
    let names: Vec<String> = serde_json::from_value(gateway.get("/").json()).unwrap();
    assert!(names.len() > 50);
    for name in names {
        assert!(manual.contains(&name), "{name}");
        let field = name.rsplit([':', '.']).next().unwrap();
        assert!(types.contains(&format!("---@field {field} ")), "{name}");
    }
}

#[test]
fn json_keeps_the_digits_that_a_double_would_lose() {
    assert_lua(
        r#"local text = '["1\\"-2",12345678901234567.89,7,99999999999999999999,0.123456789012345678,0.30000000000000004,-1.5]'
        local list = json.decode(text)
        assert(json.encode(list) == text, json.encode(list))
        assert(list[6] == 0.1 + 0.2 and list[7] * 2 == -3 and json.decode("10.50") == 10.5 and json.decode("1E3") == 1000)"#,
    );
}

#[test]
fn an_exact_number_can_be_formatted_and_joined_but_not_rounded() {
    assert_lua(
        r#"local id = json.integer("9007199254740993")
        assert(string.format("%s:%s", id, "a") == "9007199254740993:a")
        assert(table.concat({id, "a"}, ",") == "9007199254740993,a")
        fails("number expected", string.format, "%d", id)"#,
    );
}
