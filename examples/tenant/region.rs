//! `Region=eu`: the request's `X-Region` is this, in any case.

use tidegate::{BuiltPredicate, PredicateFactory, Shortcut};

pub const REGION: PredicateFactory = PredicateFactory {
    name: "Region",
    summary: "The request's `X-Region` names this region.",
    example: "Region=eu",
    depends_on_caller: true,
    shortcut: Shortcut::InOrder(&["region"]),
    build: |args, _| {
        let region: String = args.required("region")?;
        BuiltPredicate::from_fn(move |request| {
            let given = request.headers.get("X-Region");
            given.is_some_and(|given| given.as_bytes().eq_ignore_ascii_case(region.as_bytes()))
        })
    },
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_picks_the_route() {
        let yaml = "routes:
          - {id: europe, uri: 'no://op', predicates: [Region=eu]}
          - {id: elsewhere, uri: 'no://op', predicates: [Path=/**]}";
        let mut gateway = tidegate::Builder::new()
            .predicate(REGION)
            .test(yaml)
            .unwrap();
        let mut route_of = |region| gateway.get("/", &[("X-Region", region)]).route.unwrap();
        assert_eq!(route_of("EU"), "europe");
        assert_eq!(route_of("us"), "elsewhere");
    }
}
