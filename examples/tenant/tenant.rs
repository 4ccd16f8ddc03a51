//! `Tenant=acme, globex`: admits `acme.example.com` and `globex.example.com`, and tells the upstream which it was.

use tidegate::http::HeaderName;
use tidegate::{
    BuildContext, BuiltFilter, Context, Edit, Failure, FilterFactory, Request, Response, Role,
    Section, Shortcut,
};

pub const TENANT: FilterFactory = FilterFactory {
    name: "Tenant",
    summary: "Admits the listed tenants, by the first label of the host.",
    example: "Tenant=acme, globex",
    role: Role::Restricts,
    shortcut: Shortcut::List {
        name: "tenants",
        flag: None,
    },
    build,
};

fn build(args: &Section, context: &BuildContext) -> Option<BuiltFilter> {
    let tenants = args.required("tenants");
    let header = args.or("header", HeaderName::from_static("x-tenant"));
    // No client can send it, on any route.
    context.reserve_headers([&header]);
    BuiltFilter::edit(TenantFilter {
        tenants: tenants?,
        header,
    })
}

struct TenantFilter {
    tenants: Vec<String>,
    header: HeaderName,
}

/// Kept with the request, from its way in to its way out.
struct Tenant(String);

impl Edit for TenantFilter {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let host = request.ctx.host_name();
        let label = host.split('.').next().unwrap_or_default();
        let Some(tenant) = self
            .tenants
            .iter()
            .find(|tenant| tenant.eq_ignore_ascii_case(label))
        else {
            return Err(Failure::Forbidden);
        };
        request.headers.insert_text(&self.header, tenant);
        request.ctx.state.insert(Tenant(tenant.clone()));
        Ok(())
    }

    fn response(&self, ctx: &Context, response: &mut Response) {
        if let Some(Tenant(tenant)) = ctx.state.get() {
            response.headers.insert_text(&self.header, tenant);
        }
    }
}

#[cfg(test)]
mod tests {
    use tidegate::{Builder, ConfigError, TestGateway};

    use super::*;

    fn gateway(filter: &str) -> Result<TestGateway, ConfigError> {
        let yaml = format!(
            "routes: [{{uri: 'http://orders', predicates: [Path=/**], filters: ['{filter}']}}]"
        );
        Builder::new().filter(TENANT).test(&yaml)
    }

    #[test]
    fn a_listed_tenant_is_named_to_the_upstream_and_the_client() {
        let mut gateway = gateway("Tenant=acme, globex").unwrap();
        let exchange = gateway.get("http://globex.example.com/", &[("X-Tenant", "acme")]);
        assert_eq!(
            exchange.upstream_requests[0].headers()["x-tenant"],
            "globex"
        );
        assert_eq!(exchange.response.headers()["x-tenant"], "globex");
    }

    #[test]
    fn any_other_tenant_is_refused() {
        let mut gateway = gateway("Tenant=acme").unwrap();
        let exchange = gateway.get("http://initech.example.com/", &[]);
        assert_eq!(exchange.response.status(), 403);
        assert!(exchange.upstream_requests.is_empty());
    }

    #[test]
    fn the_list_is_required() {
        let error = gateway("Tenant").unwrap_err();
        assert!(
            error.to_string().contains("`tenants` is missing"),
            "{error}"
        );
    }
}
