//! The predicates that look at time, addresses, cookies, versions and weights.

use crate::support::*;

#[test]
fn each_predicate_takes_and_leaves_the_right_requests() {
    let cloud_foundry = [
        "X-CF-Forwarded-Url: a",
        "X-CF-Proxy-Signature: b",
        "X-CF-Proxy-Metadata: c",
    ];
    let cases: [(&str, &[&str], u16); 16] = [
        ("Cookie=tier, gold|silver", &["Cookie: a=1; tier=gold"], 200),
        ("Cookie=tier, gold", &["Cookie: tier=golden"], 404),
        ("After=2020-05-01T08:00:00+02:00[Europe/Rome]", &[], 200),
        ("After=4102444800000", &[], 404),
        ("Before=2100-01-01T00:00:00Z", &[], 200),
        (
            "Between=2020-01-01T00:00:00Z, 2021-01-01T00:00:00Z",
            &[],
            404,
        ),
        (
            "Between=2020-01-01T00:00:00Z, 2100-01-01T00:00:00Z",
            &[],
            200,
        ),
        ("RemoteAddr=127.0.0.9/8", &[], 200),
        ("RemoteAddr=10.0.0.0/8", &["X-Forwarded-For: 10.0.0.1"], 404),
        (
            "XForwardedRemoteAddr=10.0.0.0/8",
            &["X-Forwarded-For: 10.0.0.1"],
            200,
        ),
        (
            "XForwardedRemoteAddr=10.0.0.0/8",
            &["X-Forwarded-For: 10.0.0.1, 192.0.2.1"],
            404,
        ),
        ("Version=1.2+", &["X-Version: v1.10"], 200),
        ("Version=1.2", &["X-Version: 1.3"], 404),
        ("Version=1.2", &[], 200),
        ("CloudFoundryRouteService=", &cloud_foundry, 200),
        ("CloudFoundryRouteService=", &cloud_foundry[1..], 404),
    ];
    let routes: String = cases
        .iter()
        .zip(0..)
        .map(|(case, n)| {
            format!(
                "- {{uri: 'no://op', predicates: [Path=/{n}, '{}']}}\n",
                case.0
            )
        })
        .collect();
    let gateway = Gateway::start(&format!(
        "spring.cloud.gateway: {{version.header-name: X-Version, trusted-proxies: '127\\..*'}}\nroutes:\n{routes}"
    ));
    for ((predicate, headers, status), n) in cases.into_iter().zip(0..) {
        assert_eq!(
            gateway.get_with(&format!("/{n}"), headers).status,
            status,
            "{predicate} {headers:?}"
        );
    }
}

#[test]
fn one_draw_picks_one_route_of_a_weight_group() {
    let route = |(status, weight)| {
        format!(
            "- {{id: r{status}, uri: 'no://op', predicates: ['Weight=g, {weight}'], filters: [SetStatus={status}]}}\n"
        )
    };
    let statuses = Gateway::start(&format!(
        "routes:\n{}",
        [(201, 8), (202, 0), (203, 2)].map(route).concat()
    ))
    .statuses("/", 1000);
    let count = |status| statuses.iter().filter(|seen| **seen == status).count();
    assert_eq!(count(201) + count(203), 1000);
    assert!((120..280).contains(&count(203)), "{}", count(203));
}
