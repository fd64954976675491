//! Endpoints and routes. An id that AWS has yet to choose is a hole.

use std::collections::{BTreeMap, BTreeSet};

use s3diode_types::Result;

use crate::condition::network;
use crate::{Layer, Node, Origin, Policy, hole};

#[derive(Debug, Default)]
pub struct Network {
    pub endpoints: Vec<Endpoint>,
    pub listings: Listings,
    /// The VPCs that a template creates, whose main tables therefore start out empty.
    pub new_vpcs: BTreeSet<String>,
    /// The VPC of each subnet.
    pub subnets: BTreeMap<String, String>,
    /// The VPC of each route table.
    pub tables: BTreeMap<String, String>,
    pub main_tables: Vec<MainTable>,
    pub associations: Vec<Association>,
    pub routes: Vec<Route>,
}

/// The route table of the subnets in a VPC that have no table of their own.
#[derive(Debug)]
pub struct MainTable {
    pub vpc: String,
    pub table: String,
}

/// Records for which VPCs the inputs list all endpoints, and not just those that a template adds.
///
/// describe-vpc-endpoints answers for one region, and only with the endpoints that its caller owns.
#[derive(Debug, Default)]
pub struct Listings {
    /// The region of each listing. `None` is for an output that is not in a collection.
    listed: BTreeSet<Option<String>>,
    /// The VPCs that have an endpoint in a listing.
    named_vpcs: BTreeSet<String>,
    /// The VPCs that another account owns.
    shared_vpcs: BTreeSet<String>,
    /// The region of each VPC, where a collection shows it.
    region_of: BTreeMap<String, String>,
    /// Every region that the AWS CLI's outputs mention.
    regions: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Endpoint {
    pub name: String,
    pub origin: Origin,
    pub id: Option<String>,
    /// `None` for a policy that was given by itself, which is then on every route.
    pub vpc: Option<String>,
    /// What follows the region in the service's name, such as `s3`. `None` if that is not known.
    pub service: Option<String>,
    /// The route tables of a gateway. `None` for an interface, which the whole VPC reaches.
    pub tables: Option<Vec<String>>,
    pub policy: Policy,
    /// If this is false, `policy` is the default, which allows everything.
    pub has_policy: bool,
}

#[derive(Debug)]
pub struct Association {
    pub subnet: String,
    pub table: String,
    pub is_certain: bool,
}

/// A route that leaves the VPC.
#[derive(Debug)]
pub struct Route {
    pub table: String,
    pub origin: Origin,
    pub exit: Exit,
    pub is_default: bool,
    /// The destination is not known to be a private range, so it may include S3's addresses.
    pub is_public: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    Nat,
    InternetGateway,
    Endpoint(String),
    /// A peer, a transit gateway, an appliance, or something not known.
    Elsewhere,
}

impl Listings {
    pub(super) fn add(&mut self, region: Option<&str>) {
        self.listed.insert(region.map(str::to_owned));
    }

    pub(super) fn add_endpoint(&mut self, endpoint: &Node) {
        self.named_vpcs
            .extend(endpoint.text_of("VpcId").map(str::to_owned));
        let mut words = endpoint
            .text_of("ServiceName")
            .unwrap_or_default()
            .split('.');
        let is_region =
            |word: &&str| word.contains('-') && word.ends_with(|last: char| last.is_ascii_digit());
        self.regions
            .extend(words.find(is_region).map(str::to_owned));
    }

    pub(super) fn add_vpc(&mut self, vpc: &str, region: Option<&str>, is_shared: bool) {
        if let Some(region) = region {
            self.region_of.insert(vpc.to_owned(), region.to_owned());
        }
        if is_shared {
            self.shared_vpcs.insert(vpc.to_owned());
        }
    }

    pub(super) fn add_region_of(&mut self, arn: &str) {
        if arn.starts_with("arn:")
            && let Some(region) = arn.split(':').nth(3)
            && !region.is_empty()
        {
            self.regions.insert(region.to_owned());
        }
    }

    /// Whether the listings have every endpoint of the VPC.
    pub fn cover(&self, vpc: &str) -> bool {
        if self.named_vpcs.contains(vpc) {
            return true;
        }
        if self.shared_vpcs.contains(vpc) {
            return false;
        }
        match self.region_of.get(vpc) {
            Some(region) => self.listed.contains(&Some(region.clone())),
            None => self.listed.contains(&None) && self.regions.len() <= 1,
        }
    }
}

impl Endpoint {
    pub fn of_policy(document: &Node) -> Result<Self> {
        let endpoint = Self::new(document.origin.file(), document, "", Some(document))?;
        Ok(Self {
            service: Some("s3".to_owned()),
            ..endpoint
        })
    }

    /// Reads an endpoint of the AWS CLI or of CloudFormation, which give it the same fields.
    pub fn of_ec2(name: &str, id: &str, node: &Node) -> Result<Self> {
        let service = node.text_of("ServiceName").unwrap_or("a private resource");
        let is_gateway = node
            .text_of("VpcEndpointType")
            .is_none_or(|kind| kind.eq_ignore_ascii_case("gateway"));
        let mut endpoint = Self::new(name, node, service, node.get("PolicyDocument"))?;
        endpoint.id = Some(id.to_owned());
        endpoint.vpc = Some(id_or_unknown(node, "VpcId"));
        if is_gateway {
            endpoint.tables = Some(node.texts("RouteTableIds"));
        }
        Ok(endpoint)
    }

    /// An endpoint without a policy allows everything.
    pub fn new(name: &str, node: &Node, service: &str, policy: Option<&Node>) -> Result<Self> {
        let service = short_service_name(service);
        let document = policy.filter(|policy| policy.text() != Some(""));
        let policy = match document {
            Some(policy) if service.as_deref().is_none_or(is_s3) => {
                Policy::read(policy)?.attached_as(Layer::Endpoint)?
            }
            _ => Policy::open(Some(&node.origin)),
        };
        Ok(Self {
            name: name.to_owned(),
            origin: node.origin.clone(),
            id: None,
            vpc: None,
            service,
            tables: None,
            policy,
            has_policy: document.is_some(),
        })
    }

    /// Whether the endpoint is only a policy, which stands for the route of the other subjects.
    pub fn is_bare(&self) -> bool {
        self.vpc.is_none() && self.service.is_some()
    }

    pub fn may_be_s3(&self) -> bool {
        self.service.as_deref().is_none_or(is_s3)
    }
}

/// The lower-case name that follows the region, such as `s3`. `None` if the name is not known.
fn short_service_name(full_name: &str) -> Option<String> {
    let full_name = hole::unnamed(full_name);
    let mut name = full_name.as_str();
    if let Some((_, rest)) = name.split_once("com.amazonaws.")
        && let Some((region, service)) = rest.split_once('.')
    {
        name = if region == "s3-global" { rest } else { service };
    }
    if name.is_empty() || hole::is_in(name) {
        return None;
    }
    Some(name.to_lowercase())
}

fn is_s3(service: &str) -> bool {
    ["s3", "s3-fips"].contains(&service)
}

fn is_private(block: &str) -> bool {
    let private = [
        "10.0.0.0/8",
        "100.64.0.0/10",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "fc00::/7",
    ];
    network(block).is_some_and(|block| {
        private
            .into_iter()
            .filter_map(network)
            .any(|all| all.contains(&block))
    })
}

impl Network {
    /// A route as any of the formats spells it: `NatGatewayId` or `nat_gateway_id`.
    pub fn add_route(&mut self, table: &str, route: &Node) {
        let field = |names: &[&str]| {
            let is_named =
                |key: &str| names.contains(&key.replace('_', "").to_lowercase().as_str());
            let values = route
                .members()
                .unwrap_or_default()
                .iter()
                .filter(|(key, _)| is_named(key));
            values
                .filter_map(|(_, value)| value.text())
                .find(|text| !text.is_empty())
        };
        let destination = field(&[
            "destinationcidrblock",
            "destinationipv6cidrblock",
            "cidrblock",
            "ipv6cidrblock",
        ]);
        let gateway = field(&["gatewayid"]);
        if field(&["state"]) == Some("blackhole") || gateway == Some("local") {
            return;
        }
        let nat_gateway = field(&[
            "natgatewayid",
            "egressonlyinternetgatewayid",
            "egressonlygatewayid",
        ]);
        let exit = match gateway {
            // A gateway endpoint's route has a prefix list. One with addresses leads to a
            // firewall's endpoint.
            Some(id) if id.starts_with("vpce-") && destination.is_some() => Exit::Elsewhere,
            Some(id) if id.starts_with("vpce-") => Exit::Endpoint(id.to_owned()),
            Some(id) if !id.starts_with("vgw-") => Exit::InternetGateway,
            _ if nat_gateway.is_some() => Exit::Nat,
            _ => Exit::Elsewhere,
        };
        let is_default = destination.is_some_and(|block| block.ends_with("/0"));
        let is_public = !destination.is_some_and(is_private);
        self.routes.push(Route {
            table: table.to_owned(),
            origin: route.origin.clone(),
            exit,
            is_default,
            is_public,
        });
    }

    /// Adds a route whose destination is not listed, such as a route that a VPN gateway propagates.
    pub fn add_unknown_route(&mut self, table: &str, origin: &Origin) {
        self.routes.push(Route {
            table: table.to_owned(),
            origin: origin.clone(),
            exit: Exit::Elsewhere,
            is_default: false,
            is_public: false,
        });
    }

    pub fn set_main_table(&mut self, vpc: &str, table: &str) {
        self.main_tables.push(MainTable {
            vpc: vpc.to_owned(),
            table: table.to_owned(),
        });
    }

    pub fn associate(&mut self, subnet: &str, table: &str, is_certain: bool) {
        self.associations.push(Association {
            subnet: subnet.to_owned(),
            table: table.to_owned(),
            is_certain,
        });
    }
}

/// The id under `key`. An id that the input lacks becomes a hole of its own.
pub fn id_or_unknown(node: &Node, key: &str) -> String {
    match node.text_of(key) {
        Some(id) => id.to_owned(),
        None => hole::unique(&format!("{key} at {}", node.origin)),
    }
}
