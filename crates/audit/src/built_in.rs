//! AgentCore's built-in interpreter and browser.
//!
//! Every account has these tools and no template declares them, so the only sign that they are used
//! is the right to start them.

use std::collections::BTreeSet;
use std::sync::Arc;

use s3diode_types::is_account_id;

use crate::inputs::AccountModel;
use crate::inventory::{ANY_REGION, Attached, Role};
use crate::report::SubjectKind;
use crate::request::{account_of, name_of};
use crate::wording::comma_separated;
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

/// A principal's right to use a tool.
struct Grant {
    holder: String,
    /// Where the statement that allows it is written.
    origin: Origin,
}

/// A workload for each tool that one of `roles` may start. With `with_people`, users and groups
/// count too.
pub fn usable<'a>(
    model: &'a AccountModel,
    roles: impl Iterator<Item = &'a Role>,
    with_people: bool,
) -> Vec<Workload> {
    let mut principals = principals(model, roles, with_people);

    // An administrator may start the tools like anything else, which is no sign that anyone does.
    // So a policy has to name AgentCore, unless the account has an endpoint for AgentCore.
    let endpoints = &model.inventory.network.endpoints;
    let has_endpoint = endpoints
        .iter()
        .filter_map(|endpoint| endpoint.service.as_deref())
        .any(|service| service.starts_with("bedrock-agentcore"));
    if !has_endpoint {
        principals.retain(|principal| principal.statements().any(names_agentcore));
    }

    let mut workloads = Vec::new();
    for tool in &TOOLS {
        let mut grants = Vec::new();
        for principal in &principals {
            if let Some(origin) = principal.allowing_statement(tool, model) {
                grants.push(Grant {
                    holder: principal.name(),
                    origin,
                });
            }
        }
        workloads.extend(tool.workload(&grants));
    }
    workloads
}

fn principals<'a>(
    model: &'a AccountModel,
    roles: impl Iterator<Item = &'a Role>,
    with_people: bool,
) -> Vec<Principal<'a>> {
    let resolve = |attached: &Attached| model.inventory.resolve(attached).policy;
    let mut principals = Vec::new();
    for role in roles {
        let identity = role.attached.iter().chain(&model.identity);
        let boundary = model.boundary.as_ref().or(role.boundary.as_ref());
        principals.push(Principal {
            role: Some(role),
            identity: identity.map(resolve).collect(),
            boundary: boundary.map(resolve),
        });
    }
    if with_people {
        for attached in &model.inventory.of_people {
            principals.push(Principal {
                role: None,
                identity: vec![resolve(attached)],
                boundary: None,
            });
        }
    }
    principals
}

/// A context in which every key that the policies use may have any value.
fn unknown_context(policies: &Policies<'_>) -> Context {
    let mut context = Context::default();
    for statement in policies.statements() {
        for condition in &statement.conditions {
            context.set_unknown(&condition.key);
        }
        for key in statement.variables() {
            context.set_unknown(key);
        }
    }
    context
}

/// A region for each region pattern in the policies' ARNs, and one that no policy names.
fn regions_to_try(policies: &Policies<'_>) -> BTreeSet<String> {
    let mut regions = BTreeSet::from([ANY_REGION.to_owned()]);
    for template in policies.statements().flat_map(Statement::templates) {
        if let Some(region) = template.text.split(':').nth(3) {
            regions.insert(region.replace(['*', '?'], "x"));
        }
    }
    regions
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

    /// Where a statement is written that may let this principal use the tool.
    fn allowing_statement(&self, tool: &Tool, model: &AccountModel) -> Option<Origin> {
        let home = &model.inventory.home;
        let someone = format!("arn:{}:iam::{}:user/someone", home.partition, home.account);
        let caller = self.role.map_or(someone, |role| role.arn.clone());
        let owner = account_of(&caller).unwrap_or(&home.account).to_owned();
        let policies = Policies {
            identity: self.identity.iter().map(Arc::as_ref).collect(),
            boundary: self.boundary.as_deref(),
            scps: model.scp_levels(),
            ..Policies::default()
        };
        let context = unknown_context(&policies);
        let regions = regions_to_try(&policies);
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
                            .find(|statement| statement.effect == Effect::Allow);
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

    /// The accounts to try in the tool's ARN. The tools belong to the account `aws`, which comes
    /// first. Many policies write their own account instead. Only a built-in tool has this type of
    /// resource, so such a policy is a sign of the tool's use too.
    fn accounts_given_for(&self, tool: &Tool) -> Vec<&str> {
        let resource_type = format!(":{}/", tool.resource_type);
        let mut accounts = BTreeSet::new();
        for template in self.statements().flat_map(Statement::templates) {
            if let Some((start, _)) = template.text.split_once(&resource_type)
                && let Some(account) = start.rsplit(':').next()
                && is_account_id(account)
            {
                accounts.insert(account);
            }
        }
        ["aws"].into_iter().chain(accounts).collect()
    }
}

impl Tool {
    /// `None` if nobody may use the tool.
    fn workload(&self, grants: &[Grant]) -> Option<Workload> {
        let origin = &grants.first()?.origin;
        let named = grants
            .iter()
            .take(MAX_HOLDERS_NAMED)
            .map(|grant| format!("{} at {}", grant.holder, grant.origin));
        let mut holders = comma_separated(named);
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
