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
        let id = self.id(resource);
        let values = &resource.values;
        let vpc = self.one_id(resource, "vpc_id", VPC);
        let tables = self.ids(resource, "route_table_id", TABLE);
        let network = &mut self.inventory.network;
        match resource.kind {
            "aws_vpc" => {
                network.new_vpcs.insert(id);
            }
            "aws_subnet" => {
                network.subnets.insert(id, vpc);
            }
            "aws_route_table" => self.table(resource, id, vpc),
            "aws_default_route_table" => {
                let expression = resource.expression("default_route_table_id");
                let owners = self.references.targets(resource, expression, VPC);
                let vpc = match owners.found.as_slice() {
                    [owner] if !owners.has_others => self.id(owner),
                    _ => vpc,
                };
                self.inventory.network.set_main_table(&vpc, &id);
                self.table(resource, id, vpc);
            }
            "aws_main_route_table_association" => {
                for table in &tables {
                    network.set_main_table(&vpc, table);
                }
            }
            "aws_route" => {
                for table in &tables {
                    network.add_route(table, values);
                }
            }
            "aws_vpn_gateway_route_propagation" | "aws_vpc_route_server_propagation" => {
                for table in &tables {
                    network.add_unknown_route(table, &values.origin);
                }
            }
            "aws_route_table_association" => {
                let subnets = self.ids(resource, "subnet_id", SUBNET);
                let is_certain = subnets.len() == 1;
                for subnet in &subnets {
                    for table in &tables {
                        self.inventory.network.associate(subnet, table, is_certain);
                    }
                }
            }
            "aws_vpc_endpoint" => self.endpoint(resource, id, vpc)?,
            "aws_vpc_endpoint_policy" => self.endpoint_policy(resource)?,
            _ => {}
        }
        Ok(())
    }

    /// A policy whose endpoint is not in this document stands for that endpoint.
    fn endpoint_policy(&mut self, resource: &Resource<'_>) -> Result<()> {
        let id = self.one_id(resource, "vpc_endpoint_id", ENDPOINT);
        if self.defines_endpoint(&id) {
            return Ok(());
        }
        let policy = self.document(resource, "policy");
        let mut endpoint = Endpoint::new(&resource.address, &resource.values, "", policy.as_ref())?;
        endpoint.id = Some(id);
        self.inventory.network.endpoints.push(endpoint);
        Ok(())
    }

    fn table(&mut self, resource: &Resource<'_>, id: String, vpc: String) {
        let network = &mut self.inventory.network;
        for route in resource.values.list("route") {
            network.add_route(&id, route);
        }
        for gateway in resource.values.list("propagating_vgws") {
            network.add_unknown_route(&id, &gateway.origin);
        }
        network.tables.insert(id, vpc);
    }

    fn endpoint(&mut self, resource: &Resource<'_>, id: String, vpc: String) -> Result<()> {
        let values = &resource.values;
        let separate_policy = self
            .of_kind("aws_vpc_endpoint_policy")
            .find(|policy| self.one_id(policy, "vpc_endpoint_id", ENDPOINT) == id);
        let policy = match separate_policy {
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
            let named = self.ids(other, "vpc_endpoint_id", ENDPOINT);
            if named
                .iter()
                .any(|named| *named == id || self.may_be_any_endpoint(named))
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
        let mut endpoint = Endpoint::new(&resource.address, values, service, policy.as_ref())?;
        endpoint.id = Some(id);
        endpoint.vpc = Some(vpc);
        if is_gateway {
            endpoint.tables = Some(tables);
        }
        self.inventory.network.endpoints.push(endpoint);
        Ok(())
    }

    /// Whether the id is unknown, and does not stand for an endpoint of this document.
    fn may_be_any_endpoint(&self, id: &str) -> bool {
        hole::is_in(id) && !self.defines_endpoint(id)
    }

    fn defines_endpoint(&self, id: &str) -> bool {
        self.of_kind("aws_vpc_endpoint")
            .any(|endpoint| self.id(endpoint) == id)
    }
}
