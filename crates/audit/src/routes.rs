//! The ways by which code in some subnets can get to S3.

use std::collections::BTreeSet;

use crate::inventory::{Endpoint, Exit, Network, Route};
use crate::{Origin, hole};

const NEEDS_PUBLIC_ADDRESS: &str = "an internet gateway serves only a public address";

#[derive(Clone, Debug, Default)]
pub struct Ways {
    /// By their places in the inventory.
    pub endpoints: BTreeSet<usize>,
    /// A way that no endpoint policy binds.
    pub open: Option<OpenWay>,
    /// Why there may be other ways. `--only-route` vouches for these.
    pub gaps: BTreeSet<String>,
    /// Ways that the inputs show, and that cannot be followed.
    pub doubts: BTreeSet<String>,
    pub other_services: BTreeSet<String>,
    /// What would close every open way.
    pub fixes: BTreeSet<String>,
    /// What would settle the doubts and the gaps.
    pub fixes_for_doubts: BTreeSet<String>,
    /// The inputs show every route table on the way. If there is then no way to S3, there is none.
    pub is_traced: bool,
}

#[derive(Clone, Debug)]
pub struct OpenWay {
    pub name: String,
    pub origin: Origin,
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
        subnets
            .iter()
            .for_each(|subnet| self.follow_subnet(subnet, &mut ways));
        ways
    }

    /// For code whose subnets are not known. `gap` says why.
    pub fn ways_from_nowhere_known(&self, gap: &str) -> Ways {
        let mut ways = Ways::default();
        self.lose_track(&mut ways, gap.to_owned());
        ways
    }

    /// From wherever the endpoint can be reached.
    pub fn ways_beside(&self, index: usize, endpoint: &Endpoint) -> Ways {
        let mut ways = Ways {
            endpoints: [index].into(),
            ..Ways::default()
        };
        let vpc = endpoint.vpc.as_deref();
        let of_vpc = || {
            self.tables
                .iter()
                .filter(|(_, its)| Some(its.as_str()) == vpc)
                .map(|(id, _)| id.clone())
        };
        let tables = endpoint
            .tables
            .clone()
            .unwrap_or_else(|| of_vpc().collect());
        let (known, unknown): (Vec<_>, Vec<_>) = tables
            .iter()
            .partition(|table| self.tables.contains_key(*table));
        known
            .iter()
            .for_each(|table| self.follow_table(table, &mut ways));
        match vpc.filter(|vpc| self.new_vpcs.contains(*vpc) && endpoint.tables.is_none()) {
            Some(vpc) => self.follow_main_table(vpc, &mut ways),
            None if known.is_empty() || !unknown.is_empty() => {
                ways.gaps.insert(format!(
                    "nothing shows that {} is the only route to S3",
                    endpoint.name
                ));
            }
            None => {}
        }
        ways
    }

    /// For a role, which may be used in any subnet.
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

    pub fn s3_endpoints(&self) -> impl Iterator<Item = (usize, &Endpoint)> {
        self.endpoints
            .iter()
            .enumerate()
            .filter(|(_, endpoint)| endpoint.may_be_s3())
    }

    fn follow_subnet(&self, subnet: &str, ways: &mut Ways) {
        let is_known = |id: &str| !hole::is_in(id) || self.subnets.contains_key(id);
        let mut is_associated = false;
        for one in self
            .associations
            .iter()
            .filter(|one| one.subnet == subnet || !is_known(&one.subnet))
        {
            is_associated |= one.is_certain && one.subnet == subnet;
            self.follow_table(&one.table, ways);
        }
        match self.subnets.get(subnet) {
            _ if is_associated => {}
            Some(vpc) => self.follow_main_table(vpc, ways),
            None => {
                self.lose_track(
                    ways,
                    format!(
                        "the inputs do not show the routes of {}",
                        hole::shown(subnet)
                    ),
                );
                if let [(_, only)] = self.main_tables.as_slice() {
                    self.follow_table(only, ways);
                }
            }
        }
    }

    fn follow_main_table(&self, vpc: &str, ways: &mut Ways) {
        let mut tables = self
            .main_tables
            .iter()
            .filter(|(its, _)| self.may_be_one_vpc(its, vpc))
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
        tables.for_each(|(_, table)| self.follow_table(table, ways));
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

    /// `None` is for a table that is not defined, and so may be any of the others that are not.
    fn follow(&self, table: Option<&str>, vpc: &str, ways: &mut Ways) {
        let may_be_it = |id: &str| {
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
            let is_in_vpc = endpoint
                .vpc
                .as_ref()
                .is_none_or(|its| self.may_be_one_vpc(its, vpc));
            if endpoint
                .tables
                .as_ref()
                .map_or(is_in_vpc, |tables| tables.iter().any(|id| may_be_it(id)))
            {
                ways.add_endpoint(index, endpoint);
            }
        }
        for route in self.routes.iter().filter(|route| may_be_it(&route.table)) {
            self.follow_route(route, Some(route.table.as_str()) == table, ways);
        }
    }

    /// `is_in_table` is false for a route that only may be in the table.
    fn follow_route(&self, route: &Route, is_in_table: bool, ways: &mut Ways) {
        let origin = &route.origin;
        let is_default = route.is_default && is_in_table;
        let (name, doubt) = match &route.exit {
            Exit::Endpoint(id) => {
                match self
                    .endpoints
                    .iter()
                    .enumerate()
                    .find(|(_, one)| one.id.as_ref() == Some(id))
                {
                    // A Gateway Load Balancer's endpoint, such as a firewall's, passes traffic on.
                    Some((_, endpoint)) if endpoint.tables.is_none() => ways.doubt_route(origin),
                    Some((index, endpoint)) => ways.add_endpoint(index, endpoint),
                    None => {
                        ways.is_traced = false;
                        ways.gaps
                            .insert(format!("{origin}: the endpoint {id} is not in the inputs"));
                    }
                }
                return;
            }
            // Even beside an endpoint, this leads to the buckets of other regions.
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

    /// Any endpoint may then be on the way.
    fn lose_track(&self, ways: &mut Ways, gap: String) {
        ways.is_traced = false;
        ways.gaps.insert(gap);
        self.endpoints
            .iter()
            .enumerate()
            .for_each(|(index, endpoint)| ways.add_endpoint(index, endpoint));
    }

    fn may_be_one_vpc(&self, one: &str, other: &str) -> bool {
        one == other
            || [one, other]
                .iter()
                .any(|id| hole::is_in(id) && !self.new_vpcs.contains(*id))
    }
}

impl Ways {
    /// An internet gateway is then a certain way out.
    pub fn give_public_address(&mut self) {
        if let Some(open) = &mut self.open {
            open.doubt.take_if(|doubt| *doubt == NEEDS_PUBLIC_ADDRESS);
        }
    }

    fn add_endpoint(&mut self, index: usize, endpoint: &Endpoint) {
        match endpoint
            .service
            .as_deref()
            .filter(|_| !endpoint.may_be_s3())
        {
            None => self.endpoints.extend([index]),
            Some(service) if service.starts_with("s3") => {
                self.doubts.insert(format!(
                    "{} leads to {service}, which is not examined",
                    endpoint.name
                ));
                self.fixes_for_doubts.insert(format!(
                    "remove the endpoint {} at {}",
                    endpoint.name, endpoint.origin
                ));
            }
            Some(service) => self.other_services.extend([service.to_owned()]),
        }
    }

    fn doubt_route(&mut self, origin: &Origin) {
        self.doubts
            .insert(format!("the route at {origin} may lead to S3"));
        self.fixes_for_doubts
            .insert(format!("remove the route at {origin}"));
    }

    fn add_open(&mut self, way: OpenWay) {
        if self.open.as_ref().is_none_or(|known| known.doubt.is_some()) {
            self.open = Some(way);
        }
    }
}
