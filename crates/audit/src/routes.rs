//! The ways by which code in some subnets can get to S3.

use std::collections::BTreeSet;

use crate::inventory::{Endpoint, Exit, Network, Route};
use crate::{Origin, hole};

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
}

#[derive(Clone, Debug)]
pub struct OpenWay {
    pub name: String,
    pub origin: Origin,
    pub doubt: Option<&'static str>,
}

impl Network {
    pub fn ways_from_subnets(&self, subnets: &[String]) -> Ways {
        let mut ways = Ways::default();
        if subnets.is_empty() {
            self.lose_track(&mut ways, "the inputs do not name its subnets".to_owned());
        }
        subnets.iter().for_each(|subnet| self.follow_subnet(subnet, &mut ways));
        ways
    }

    /// From wherever the endpoint can be reached.
    pub fn ways_beside(&self, index: usize, endpoint: &Endpoint) -> Ways {
        let mut ways = Ways { endpoints: [index].into(), ..Ways::default() };
        let vpc = endpoint.vpc.as_deref();
        let of_vpc =
            || self.tables.iter().filter(|(_, its)| Some(its.as_str()) == vpc).map(|(id, _)| id.clone());
        let tables = endpoint.tables.clone().unwrap_or_else(|| of_vpc().collect());
        let (known, unknown): (Vec<_>, Vec<_>) =
            tables.iter().partition(|table| self.tables.contains_key(*table));
        known.iter().for_each(|table| self.follow_table(table, &mut ways));
        match vpc.filter(|vpc| self.new_vpcs.contains(*vpc) && endpoint.tables.is_none()) {
            Some(vpc) => self.follow_main_table(vpc, &mut ways),
            None if known.is_empty() || !unknown.is_empty() => {
                ways.gaps.insert(format!("nothing shows that {} is the only route to S3", endpoint.name));
            }
            None => {}
        }
        ways
    }

    /// For a role, which may be used in any subnet.
    pub fn ways_from_anywhere(&self) -> Ways {
        let mut ways = Ways::default();
        for (index, endpoint) in self.s3_endpoints() {
            let Ways { endpoints, open, gaps, doubts, other_services } = self.ways_beside(index, endpoint);
            ways.endpoints.extend(endpoints);
            ways.gaps.extend(gaps);
            ways.doubts.extend(doubts);
            ways.other_services.extend(other_services);
            open.into_iter().for_each(|open| ways.add_open(open));
        }
        if let Some(route) = self.routes.iter().find(|route| !matches!(route.exit, Exit::Endpoint(_))) {
            ways.gaps.insert(format!("the role may be used in a subnet with the route at {}", route.origin));
        }
        ways
    }

    pub fn s3_endpoints(&self) -> impl Iterator<Item = (usize, &Endpoint)> {
        self.endpoints.iter().enumerate().filter(|(_, endpoint)| endpoint.may_be_s3())
    }

    fn follow_subnet(&self, subnet: &str, ways: &mut Ways) {
        let is_known = |id: &str| !hole::is_in(id) || self.subnets.contains_key(id);
        let mut is_associated = false;
        for one in self.associations.iter().filter(|one| one.subnet == subnet || !is_known(&one.subnet)) {
            is_associated |= one.is_certain && one.subnet == subnet;
            self.follow_table(&one.table, ways);
        }
        match self.subnets.get(subnet) {
            _ if is_associated => {}
            Some(vpc) => self.follow_main_table(vpc, ways),
            None => {
                self.lose_track(
                    ways,
                    format!("the inputs do not show the routes of {}", hole::shown(subnet)),
                );
                if let [(_, only)] = self.main_tables.as_slice() {
                    self.follow_table(only, ways);
                }
            }
        }
    }

    fn follow_main_table(&self, vpc: &str, ways: &mut Ways) {
        let mut tables = self.main_tables.iter().filter(|(its, _)| self.may_be_one_vpc(its, vpc)).peekable();
        if tables.peek().is_none() && !self.new_vpcs.contains(vpc) {
            self.lose_track(
                ways,
                format!("the inputs do not show the main route table of {}", hole::shown(vpc)),
            );
        }
        tables.for_each(|(_, table)| self.follow_table(table, ways));
        // A template can add to a main table without defining it.
        self.follow(None, vpc, ways);
    }

    fn follow_table(&self, table: &str, ways: &mut Ways) {
        match self.tables.get(table) {
            Some(vpc) => self.follow(Some(table), vpc, ways),
            None => {
                self.lose_track(ways, format!("the inputs do not show the routes in {}", hole::shown(table)))
            }
        }
    }

    /// `None` is for a table that is not defined, and so may be any of the others that are not.
    fn follow(&self, table: Option<&str>, vpc: &str, ways: &mut Ways) {
        let may_be_it = |id: &str| {
            Some(id) == table || (!self.tables.contains_key(id) && (table.is_none() || hole::is_in(id)))
        };
        if !self.has_every_endpoint && !self.new_vpcs.contains(vpc) {
            ways.gaps.insert(format!("{} may have endpoints that are not in the inputs", hole::shown(vpc)));
        }
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            let is_in_vpc = endpoint.vpc.as_ref().is_none_or(|its| self.may_be_one_vpc(its, vpc));
            if endpoint.tables.as_ref().map_or(is_in_vpc, |tables| tables.iter().any(|id| may_be_it(id))) {
                ways.add_endpoint(index, endpoint);
            }
        }
        for Route { table: its, origin, exit, is_default, is_public } in
            self.routes.iter().filter(|route| may_be_it(&route.table))
        {
            let open = |name: &str, doubt| OpenWay {
                name: format!("{name} at {origin}"),
                origin: origin.clone(),
                doubt,
            };
            match exit {
                Exit::Endpoint(id) => {
                    match self.endpoints.iter().enumerate().find(|(_, one)| one.id.as_ref() == Some(id)) {
                        Some((index, endpoint)) => ways.add_endpoint(index, endpoint),
                        None => {
                            _ = ways.gaps.insert(format!("{origin}: the endpoint {id} is not in the inputs"))
                        }
                    }
                }
                // Even beside an endpoint, this leads to the buckets of other regions.
                Exit::Nat if *is_default && Some(its.as_str()) == table => {
                    ways.add_open(open("the NAT route", None))
                }
                Exit::InternetGateway if *is_default && Some(its.as_str()) == table => {
                    ways.add_open(open(
                        "the internet route",
                        Some("an internet gateway serves only a public address"),
                    ));
                }
                _ if *is_public => _ = ways.doubts.insert(format!("the route at {origin} may lead to S3")),
                _ => {
                    _ = ways.gaps.insert(format!("the route at {origin} may lead to a proxy or an endpoint"))
                }
            }
        }
    }

    /// Any endpoint may then be on the way.
    fn lose_track(&self, ways: &mut Ways, gap: String) {
        ways.gaps.insert(gap);
        self.endpoints.iter().enumerate().for_each(|(index, endpoint)| ways.add_endpoint(index, endpoint));
    }

    fn may_be_one_vpc(&self, one: &str, other: &str) -> bool {
        one == other || [one, other].iter().any(|id| hole::is_in(id) && !self.new_vpcs.contains(*id))
    }
}

impl Ways {
    fn add_endpoint(&mut self, index: usize, endpoint: &Endpoint) {
        match endpoint.service.as_deref().filter(|_| !endpoint.may_be_s3()) {
            None => self.endpoints.extend([index]),
            Some(service) if service.starts_with("s3") => {
                self.doubts.insert(format!("{} leads to {service}, which is not examined", endpoint.name));
            }
            Some(service) => self.other_services.extend([service.to_owned()]),
        }
    }

    fn add_open(&mut self, way: OpenWay) {
        if self.open.as_ref().is_none_or(|known| known.doubt.is_some()) {
            self.open = Some(way);
        }
    }
}
