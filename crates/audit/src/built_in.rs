//! AgentCore's built-in interpreter and browser.
//!
//! Every account has them and no template declares them, so the only sign of their use is the right to start them.

use std::collections::BTreeSet;
use std::sync::Arc;

use s3diode_types::is_account_id;

use crate::inputs::World;
use crate::inventory::{ANY_REGION, Attached, Role};
use crate::report::SubjectKind;
use crate::request::{account_of, name_of};
use crate::workloads::{Placement, Workload};
use crate::{Caller, Context, Effect, Origin, Policies, Policy, Request, Statement, Truth};

const MAX_HOLDERS_NAMED: usize = 3;

struct Tool {
    kind: SubjectKind,
    name: &'static str,
    resource_type: &'static str,
    /// The actions that start or drive a session.
    actions: &'static [&'static str],
}

const TOOLS: [Tool; 2] = [
    Tool {
        kind: SubjectKind::Interpreter,
        name: "aws.codeinterpreter.v1",
        resource_type: "code-interpreter",
        actions: &["StartCodeInterpreterSession", "InvokeCodeInterpreter"],
    },
    Tool {
        kind: SubjectKind::Browser,
        name: "aws.browser.v1",
        resource_type: "browser",
        actions: &["StartBrowserSession"],
    },
];

/// A role, or one policy of a user or a group.
struct Principal<'a> {
    role: Option<&'a Role>,
    identity: Vec<Arc<Policy>>,
    boundary: Option<Arc<Policy>>,
}

/// The tools that one of `roles` may start, or with `with_people` a user or a group.
pub fn usable<'a>(
    world: &'a World,
    roles: impl Iterator<Item = &'a Role>,
    with_people: bool,
) -> Vec<Workload> {
    let inventory = &world.inventory;
    let resolve = |attached: &Attached| inventory.resolve(attached).0;
    let mut principals = Vec::new();
    for role in roles {
        principals.push(Principal {
            role: Some(role),
            identity: role
                .attached
                .iter()
                .chain(&world.identity)
                .map(resolve)
                .collect(),
            boundary: world
                .boundary
                .as_ref()
                .or(role.boundary.as_ref())
                .map(resolve),
        });
    }
    for attached in inventory.of_people.iter().filter(|_| with_people) {
        principals.push(Principal {
            role: None,
            identity: vec![resolve(attached)],
            boundary: None,
        });
    }

    // An administrator may do anything, which is no sign that anyone does. But an endpoint for AgentCore is one.
    let mut services = inventory
        .network
        .endpoints
        .iter()
        .filter_map(|endpoint| endpoint.service.as_deref());
    let has_endpoint = services.any(|service| service.starts_with("bedrock-agentcore"));
    principals.retain(|principal| has_endpoint || principal.statements().any(names_agentcore));

    let mut workloads = Vec::new();
    for tool in &TOOLS {
        let mut grants = Vec::new();
        for principal in &principals {
            grants.extend(
                principal
                    .grant(tool, world)
                    .map(|origin| (principal.name(), origin)),
            );
        }
        workloads.extend(tool.workload(&grants));
    }
    workloads
}

fn names_agentcore(statement: &Statement) -> bool {
    let is_of_bedrock = |action: &String| {
        action
            .get(..7)
            .is_some_and(|start| start.eq_ignore_ascii_case("bedrock"))
    };
    statement.effect == Effect::Allow
        && !statement.actions.is_negated
        && statement.actions.listed.iter().any(is_of_bedrock)
}

impl Principal<'_> {
    fn name(&self) -> String {
        match self.role {
            Some(role) => format!(
                "the role {}",
                role.label.as_deref().unwrap_or(name_of(&role.arn))
            ),
            None => "whoever has the policy".to_owned(),
        }
    }

    fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.identity.iter().flat_map(|policy| &policy.statements)
    }

    /// The place of a statement that may let it use the tool.
    fn grant(&self, tool: &Tool, world: &World) -> Option<Origin> {
        let home = &world.inventory.home;
        let someone = format!("arn:{}:iam::{}:user/someone", home.partition, home.account);
        let caller = self.role.map_or(someone, |role| role.arn.clone());
        let owner = account_of(&caller).unwrap_or(&home.account).to_owned();
        let policies = Policies {
            identity: self.identity.iter().map(Arc::as_ref).collect(),
            boundary: self.boundary.as_deref(),
            scps: world
                .scps
                .iter()
                .map(|level| level.iter().collect())
                .collect(),
            ..Policies::default()
        };
        let mut context = Context::default();
        let mut regions = BTreeSet::from([ANY_REGION.to_owned()]);
        for statement in policies
            .layers()
            .flat_map(|(.., policy)| &policy.statements)
        {
            for condition in &statement.conditions {
                context.set_unknown(&condition.key);
            }
            for template in statement.templates() {
                template
                    .variables()
                    .for_each(|key| context.set_unknown(key));
                regions.extend(
                    template
                        .text
                        .split(':')
                        .nth(3)
                        .map(|region| region.replace(['*', '?'], "x")),
                );
            }
        }

        let mut request = Request {
            caller: Caller::Signed(caller),
            action: String::new(),
            resource: String::new(),
            owner,
            context,
        };
        let accounts = self.accounts_given_for(tool);
        for region in &regions {
            for action in tool.actions {
                request.action = format!("bedrock-agentcore:{action}");
                for account in &accounts {
                    let start = format!(
                        "arn:{}:bedrock-agentcore:{region}:{account}",
                        home.partition
                    );
                    request.resource = format!("{start}:{}/{}", tool.resource_type, tool.name);
                    let decision = policies.decide(&request);
                    if decision.is_allowed != Truth::No {
                        let allowing = decision
                            .statements
                            .iter()
                            .find(|one| one.effect == Effect::Allow);
                        return allowing.and_then(|statement| statement.origin.clone());
                    }
                    // A Deny on the documented ARN holds, whatever else is allowed.
                    if decision.is_denied {
                        break;
                    }
                }
            }
        }
        None
    }

    /// The tools belong to the account `aws`, which comes first. Many policies put their own account in its
    /// place. Only a built-in tool has that type of resource, so such a policy is a sign of its use too.
    fn accounts_given_for(&self, tool: &Tool) -> Vec<&str> {
        let marker = format!(":{}/", tool.resource_type);
        let mut accounts = BTreeSet::new();
        for template in self.statements().flat_map(Statement::templates) {
            if let Some((start, _)) = template.text.split_once(&marker) {
                accounts.extend(
                    start
                        .rsplit(':')
                        .next()
                        .filter(|account| is_account_id(account)),
                );
            }
        }
        ["aws"].into_iter().chain(accounts).collect()
    }
}

impl Tool {
    /// `grants` are who may use it, each with where that is allowed.
    fn workload(&self, grants: &[(String, Origin)]) -> Option<Workload> {
        let (_, origin) = grants.first()?;
        let named = grants
            .iter()
            .take(MAX_HOLDERS_NAMED)
            .map(|(name, origin)| format!("{name} at {origin}"));
        let mut holders = Vec::from_iter(named).join(", ");
        if grants.len() > MAX_HOLDERS_NAMED {
            holders += &format!(" and {} more", grants.len() - MAX_HOLDERS_NAMED);
        }
        let fix = format!(
            "use a custom {} in network mode VPC, and take the right to start {} away from {holders}",
            self.kind.noun(),
            self.name
        );
        Some(Workload {
            name: self.name.to_owned(),
            label: None,
            kind: self.kind,
            origin: origin.clone(),
            roles: Vec::new(),
            service_roles: Vec::new(),
            placement: Placement::Open {
                way: "AWS's own network for its built-in tools, which has no endpoint policy"
                    .to_owned(),
                doubt: Some(
                    "AWS decides what its built-in tools can reach, and the inputs do not show it",
                ),
                fix,
            },
            doubts: Vec::new(),
            helper: None,
        })
    }
}
