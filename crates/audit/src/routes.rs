//! Traces the ways by which code in some subnets can get to S3.
//!
//! A way is either an S3 endpoint, or an open way: a route or a network that no endpoint policy
//! binds.

use std::collections::BTreeSet;

use crate::inventory::{Endpoint, Exit, Network, Route};
use crate::{Origin, hole};

const NEEDS_PUBLIC_ADDRESS: &str = "an internet gateway serves only a public address";

/// What the inputs show about how one subject can reach S3.
#[derive(Clone, Debug, Default)]
pub struct Ways {
    /// The S3 endpoints on the way, by their indexes in [`Network::endpoints`].
    pub endpoints: BTreeSet<usize>,
    /// A way that no endpoint policy binds.
    pub open: Option<OpenWay>,
    /// Why there may be other ways. `--only-route` vouches that there are none.
    pub gaps: BTreeSet<String>,
    /// Ways that the inputs show, and that the audit cannot follow.
    pub doubts: BTreeSet<String>,
    /// The services other than S3 whose endpoints can be reached.
    pub other_services: BTreeSet<String>,
    /// What would close every open way.
    pub fixes: BTreeSet<String>,
    /// What would settle the doubts and the gaps.
    pub fixes_for_doubts: BTreeSet<String>,
    /// Whether the inputs show every route table on the way. Only then does finding no way to S3
    /// prove that there is none.
    pub is_traced: bool,
}

/// A way to S3 that no endpoint policy binds.
#[derive(Clone, Debug)]
pub struct OpenWay {
    pub name: String,
    pub origin: Origin,
    /// Why the way may not lead to S3 after all.
    pub doubt: Option<&'static str>,
}

impl Network {
    pub fn ways_from_subnets(&self, subnets: &[String]) -> Ways {
        let mut ways = Ways {
            is_traced: true,
            ..Ways::default()
        };
        if subnets.is_empty() {
            self.lose_track(&mut ways, "the inputs do not name its subnets".to_owned());
        }
        for subnet in subnets {
            self.follow_subnet(subnet, &mut ways);
        }
        ways
    }

    /// The ways of code whose subnets are not known. `gap` says why they are not.
    pub fn ways_from_nowhere_known(&self, gap: &str) -> Ways {
        let mut ways = Ways::default();
        self.lose_track(&mut ways, gap.to_owned());
        ways
    }

    /// The ways from all the subnets that can reach the endpoint with this index.
    pub fn ways_beside(&self, index: usize, endpoint: &Endpoint) -> Ways {
        let mut ways = Ways {
            endpoints: [index].into(),
            ..Ways::default()
        };
        let vpc = endpoint.vpc.as_deref();
        let tables: Vec<&String> = match &endpoint.tables {
            Some(tables) => tables.iter().collect(),
            // Every table of the VPC reaches an interface endpoint.
            None => self
                .tables
                .iter()
                .filter(|(_, table_vpc)| Some(table_vpc.as_str()) == vpc)
                .map(|(id, _)| id)
                .collect(),
        };
        let mut knows_every_table = !tables.is_empty();
        for table in tables {
            if self.tables.contains_key(table) {
                self.follow_table(table, &mut ways);
            } else {
                knows_every_table = false;
            }
        }
        if let Some(vpc) = vpc
            && self.new_vpcs.contains(vpc)
            && endpoint.tables.is_none()
        {
            self.follow_main_table(vpc, &mut ways);
        } else if !knows_every_table {
            let name = &endpoint.name;
            ways.gaps
                .insert(format!("nothing shows that {name} is the only route to S3"));
        }
        ways
    }

    /// The ways of a role by itself, which may be used in any subnet.
    pub fn ways_from_anywhere(&self) -> Ways {
        let mut ways = Ways::default();
        for (index, endpoint) in self.s3_endpoints() {
            let beside = self.ways_beside(index, endpoint);
            ways.endpoints.extend(beside.endpoints);
            ways.gaps.extend(beside.gaps);
            ways.doubts.extend(beside.doubts);
            ways.other_services.extend(beside.other_services);
            ways.fixes.extend(beside.fixes);
            ways.fixes_for_doubts.extend(beside.fixes_for_doubts);
            if let Some(open) = beside.open {
                ways.add_open(open);
            }
        }
        if let Some(route) = self
            .routes
            .iter()
            .find(|route| !matches!(route.exit, Exit::Endpoint(_)))
        {
            ways.gaps.insert(format!(
                "the role may be used in a subnet with the route at {}",
                route.origin
            ));
        }
        ways
    }

    /// The endpoints that may be for S3, each with its index.
    pub fn s3_endpoints(&self) -> impl Iterator<Item = (usize, &Endpoint)> {
        self.endpoints
            .iter()
            .enumerate()
            .filter(|(_, endpoint)| endpoint.may_be_s3())
    }

    fn follow_subnet(&self, subnet: &str, ways: &mut Ways) {
        let mut is_associated = false;
        for association in &self.associations {
            let is_of_subnet = association.subnet == subnet;
            let may_be_of_any_subnet =
                hole::is_in(&association.subnet) && !self.subnets.contains_key(&association.subnet);
            if is_of_subnet || may_be_of_any_subnet {
                is_associated |= is_of_subnet && association.is_certain;
                self.follow_table(&association.table, ways);
            }
        }
        if is_associated {
            return;
        }
        // A subnet without a table of its own uses the main table of its VPC.
        if let Some(vpc) = self.subnets.get(subnet) {
            self.follow_main_table(vpc, ways);
            return;
        }
        let subnet = hole::shown(subnet);
        self.lose_track(
            ways,
            format!("the inputs do not show the routes of {subnet}"),
        );
        if let [only] = self.main_tables.as_slice() {
            self.follow_table(&only.table, ways);
        }
    }

    fn follow_main_table(&self, vpc: &str, ways: &mut Ways) {
        let mut tables = self
            .main_tables
            .iter()
            .filter(|main| self.may_be_same_vpc(&main.vpc, vpc))
            .peekable();
        if tables.peek().is_none() && !self.new_vpcs.contains(vpc) {
            self.lose_track(
                ways,
                format!(
                    "the inputs do not show the main route table of {}",
                    hole::shown(vpc)
                ),
            );
        }
        for main in tables {
            self.follow_table(&main.table, ways);
        }
        // A template can add to a main table without defining it.
        self.follow(None, vpc, ways);
    }

    fn follow_table(&self, table: &str, ways: &mut Ways) {
        match self.tables.get(table) {
            Some(vpc) => self.follow(Some(table), vpc, ways),
            None => self.lose_track(
                ways,
                format!(
                    "the inputs do not show the routes in {}",
                    hole::shown(table)
                ),
            ),
        }
    }

    /// Follows the endpoints and routes of one table. `None` stands for a table that the inputs do
    /// not define, which may therefore be any undefined table that a route names.
    fn follow(&self, table: Option<&str>, vpc: &str, ways: &mut Ways) {
        let may_be_this_table = |id: &str| {
            Some(id) == table
                || (!self.tables.contains_key(id) && (table.is_none() || hole::is_in(id)))
        };
        if !self.listings.cover(vpc) && !self.new_vpcs.contains(vpc) {
            ways.gaps.insert(format!(
                "{} may have endpoints that are not in the inputs",
                hole::shown(vpc)
            ));
        }
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            let is_reached = match (&endpoint.tables, &endpoint.vpc) {
                (Some(tables), _) => tables.iter().any(|id| may_be_this_table(id)),
                (None, Some(endpoint_vpc)) => self.may_be_same_vpc(endpoint_vpc, vpc),
                (None, None) => true,
            };
            if is_reached {
                ways.add_endpoint(index, endpoint);
            }
        }
        for route in self
            .routes
            .iter()
            .filter(|route| may_be_this_table(&route.table))
        {
            self.follow_route(route, Some(route.table.as_str()) == table, ways);
        }
    }

    /// `is_in_table` is false for a route that may be in the table, but is not known to be.
    fn follow_route(&self, route: &Route, is_in_table: bool, ways: &mut Ways) {
        let origin = &route.origin;
        let is_default = route.is_default && is_in_table;
        let (name, doubt) = match &route.exit {
            Exit::Endpoint(id) => {
                self.follow_route_to_endpoint(id, origin, ways);
                return;
            }
            // Even beside an S3 endpoint, a NAT route leads to the buckets of other regions.
            Exit::Nat if is_default => ("the NAT route", None),
            Exit::InternetGateway if is_default => {
                ("the internet route", Some(NEEDS_PUBLIC_ADDRESS))
            }
            _ if route.is_public => {
                ways.doubt_route(origin);
                return;
            }
            _ => {
                ways.gaps.insert(format!(
                    "the route at {origin} may lead to a proxy or an endpoint"
                ));
                return;
            }
        };
        let table = if hole::is_in(&route.table) {
            String::new()
        } else {
            format!(" from {}", route.table)
        };
        ways.fixes
            .insert(format!("remove {name} at {origin}{table}"));
        ways.add_open(OpenWay {
            name: format!("{name} at {origin}"),
            origin: origin.clone(),
            doubt,
        });
    }

    fn follow_route_to_endpoint(&self, id: &str, origin: &Origin, ways: &mut Ways) {
        let mut endpoints = self.endpoints.iter().enumerate();
        match endpoints.find(|(_, endpoint)| endpoint.id.as_deref() == Some(id)) {
            // A Gateway Load Balancer's endpoint, such as a firewall's, passes traffic on.
            Some((_, endpoint)) if endpoint.tables.is_none() => ways.doubt_route(origin),
            Some((index, endpoint)) => ways.add_endpoint(index, endpoint),
            None => {
                ways.is_traced = false;
                ways.gaps
                    .insert(format!("{origin}: the endpoint {id} is not in the inputs"));
            }
        }
    }

    /// Records that the routes cannot be traced any further. Any endpoint may then be on the way.
    fn lose_track(&self, ways: &mut Ways, gap: String) {
        ways.is_traced = false;
        ways.gaps.insert(gap);
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            ways.add_endpoint(index, endpoint);
        }
    }

    /// An id that is not known may be that of any VPC, unless a template creates the VPC.
    fn may_be_same_vpc(&self, left: &str, right: &str) -> bool {
        let may_be_any = |id: &str| hole::is_in(id) && !self.new_vpcs.contains(id);
        left == right || may_be_any(left) || may_be_any(right)
    }
}

impl Ways {
    /// Records that the subject has a public address, which makes an internet gateway a certain way
    /// out.
    pub fn give_public_address(&mut self) {
        if let Some(open) = &mut self.open
            && open.doubt == Some(NEEDS_PUBLIC_ADDRESS)
        {
            open.doubt = None;
        }
    }

    fn add_endpoint(&mut self, index: usize, endpoint: &Endpoint) {
        if endpoint.may_be_s3() {
            self.endpoints.insert(index);
            return;
        }
        let service = endpoint.service.as_deref().unwrap_or_default();
        if service.starts_with("s3") {
            let Endpoint { name, origin, .. } = endpoint;
            self.doubts
                .insert(format!("{name} leads to {service}, which is not examined"));
            self.fixes_for_doubts
                .insert(format!("remove the endpoint {name} at {origin}"));
        } else {
            self.other_services.insert(service.to_owned());
        }
    }

    fn doubt_route(&mut self, origin: &Origin) {
        self.doubts
            .insert(format!("the route at {origin} may lead to S3"));
        self.fixes_for_doubts
            .insert(format!("remove the route at {origin}"));
    }

    /// Only one open way is kept, and a certain way is never replaced.
    fn add_open(&mut self, way: OpenWay) {
        if self.open.as_ref().is_none_or(|known| known.doubt.is_some()) {
            self.open = Some(way);
        }
    }
}
