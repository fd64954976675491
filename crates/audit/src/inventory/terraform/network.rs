//! Endpoints and routes in Terraform.

use s3diode_types::Result;

use super::super::Endpoint;
use super::{Reader, Resource};
use crate::hole;
use crate::tree::Value;

const VPC: &[&str] = &["aws_vpc"];
const SUBNET: &[&str] = &["aws_subnet"];
const TABLE: &[&str] = &["aws_route_table", "aws_default_route_table"];
const ENDPOINT: &[&str] = &["aws_vpc_endpoint"];

impl Reader<'_> {
    pub(super) fn read_network(&mut self, resource: &Resource<'_>) -> Result<()> {
        let (id, values) = (self.id(resource), &resource.values);
        let (vpc, tables) = (
            self.one_id(resource, "vpc_id", VPC),
            self.ids(resource, "route_table_id", TABLE),
        );
        match resource.kind {
            "aws_vpc" => _ = self.inventory.network.new_vpcs.insert(id),
            "aws_subnet" => _ = self.inventory.network.subnets.insert(id, vpc),
            "aws_route_table" => self.table(resource, id, vpc),
            "aws_default_route_table" => {
                let owners = self.references.targets(
                    resource,
                    resource.expression("default_route_table_id"),
                    VPC,
                );
                let vpc = match owners.found.as_slice() {
                    [owner] if !owners.has_others => self.id(owner),
                    _ => vpc,
                };
                self.inventory
                    .network
                    .main_tables
                    .push((vpc.clone(), id.clone()));
                self.table(resource, id, vpc);
            }
            "aws_main_route_table_association" => {
                self.inventory
                    .network
                    .main_tables
                    .extend(tables.into_iter().map(|table| (vpc.clone(), table)));
            }
            "aws_route" => tables
                .iter()
                .for_each(|table| self.inventory.network.add_route(table, values)),
            "aws_vpn_gateway_route_propagation" | "aws_vpc_route_server_propagation" => {
                tables.iter().for_each(|table| {
                    self.inventory
                        .network
                        .add_unknown_route(table, &values.origin)
                });
            }
            "aws_route_table_association" => {
                let subnets = self.ids(resource, "subnet_id", SUBNET);
                for (subnet, table) in subnets
                    .iter()
                    .flat_map(|one| tables.iter().map(move |table| (one, table)))
                {
                    self.inventory
                        .network
                        .associate(subnet, table, subnets.len() == 1);
                }
            }
            "aws_vpc_endpoint" => self.endpoint(resource, id, vpc)?,
            "aws_vpc_endpoint_policy" => {
                let id = self.one_id(resource, "vpc_endpoint_id", ENDPOINT);
                if self
                    .of_kind("aws_vpc_endpoint")
                    .all(|endpoint| self.id(endpoint) != id)
                {
                    let endpoint = Endpoint::new(
                        &resource.address,
                        values,
                        "",
                        self.document(resource, "policy").as_ref(),
                    )?;
                    self.inventory.network.endpoints.push(Endpoint {
                        id: Some(id),
                        ..endpoint
                    });
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn table(&mut self, resource: &Resource<'_>, id: String, vpc: String) {
        let network = &mut self.inventory.network;
        resource
            .values
            .list("route")
            .iter()
            .for_each(|route| network.add_route(&id, route));
        resource
            .values
            .list("propagating_vgws")
            .iter()
            .for_each(|one| network.add_unknown_route(&id, &one.origin));
        network.tables.insert(id, vpc);
    }

    fn endpoint(&mut self, resource: &Resource<'_>, id: String, vpc: String) -> Result<()> {
        let values = &resource.values;
        let companions = |kind| {
            self.of_kind(kind)
                .filter(|other| self.one_id(other, "vpc_endpoint_id", ENDPOINT) == id)
        };
        let policy = match companions("aws_vpc_endpoint_policy").next() {
            Some(separate) => self.document(separate, "policy"),
            None if self.may_be_stale(resource, "policy", &["aws_vpc_endpoint_policy"]) => {
                Some(values.with(Value::Text(hole::new(&format!(
                    "{}.policy",
                    resource.address
                )))))
            }
            None => self.document(resource, "policy"),
        };
        let mut tables = self.ids(resource, "route_table_ids", TABLE);
        for other in self.of_kind("aws_vpc_endpoint_route_table_association") {
            if self
                .ids(other, "vpc_endpoint_id", ENDPOINT)
                .iter()
                .any(|one| *one == id || !self.is_id(one))
            {
                tables.extend(self.ids(other, "route_table_id", TABLE));
            }
        }
        let is_gateway = values
            .text_of("vpc_endpoint_type")
            .is_none_or(|kind| kind.eq_ignore_ascii_case("gateway"));
        let service = values
            .text_of("service_name")
            .unwrap_or("a private resource");
        let endpoint = Endpoint::new(&resource.address, values, service, policy.as_ref())?;
        let tables = is_gateway.then_some(tables);
        self.inventory.network.endpoints.push(Endpoint {
            id: Some(id),
            vpc: Some(vpc),
            tables,
            ..endpoint
        });
        Ok(())
    }

    /// Whether it is some endpoint's, and not a value that could be any.
    fn is_id(&self, id: &str) -> bool {
        !hole::is_in(id)
            || self
                .of_kind("aws_vpc_endpoint")
                .any(|endpoint| self.id(endpoint) == id)
    }
}
