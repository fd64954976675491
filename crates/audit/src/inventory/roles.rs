//! Roles, and the policies that they and other principals have.

use std::sync::Arc;

use s3diode_types::Result;

use super::{GENERATED, Inventory, fields, managed};
use crate::request::name_of;
use crate::wording::{missing_policy, unknown_value};
use crate::{Layer, Node, Origin, Policy, hole};

/// How the names start of the services that give a role's credentials to no code of their
/// customers. Any other service may, such as one that AWS adds later.
const RUN_NO_CODE: &str = "access-analyzer apigateway application-autoscaling autoscaling backup \
    batchoperations.s3 cloudformation cloudtrail cloudwatch codedeploy cognito-identity cognito-idp config \
    datasync delivery.logs dlm dms ecs events firehose guardduty logging.s3 logs macie \
    malware-protection-plan.guardduty monitoring.rds pipes s3 scheduler ses sns sts transfer vmie vpc-flow-logs";
const DEFINED_TWICE: &str = "the inputs define this twice, in different ways";

#[derive(Clone, Debug)]
pub struct Role {
    pub arn: String,
    /// What a template calls the role.
    pub label: Option<String>,
    pub origin: Option<Origin>,
    /// Whether the inputs have all of the role's policies, as they do if they define the role.
    pub is_whole: bool,
    /// If this is false, only the role's name was given, and `arn` has no path.
    pub is_path_known: bool,
    is_defined: bool,
    pub attached: Vec<Attached>,
    pub boundary: Option<Attached>,
    pub trust: Option<Policy>,
    pub holder: Holder,
}

/// Who may assume a role, by its trust policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A service that may run code. This is also assumed if the trust policy is not known.
    Code,
    /// An account, a role or an identity provider.
    Principal,
    /// Only services that are known to run no code.
    Service,
}

/// What a role's definition gives it.
#[derive(Debug, Default)]
pub struct Definition<'a> {
    pub label: Option<String>,
    pub trust: Option<&'a Node>,
    pub attached: Vec<Attached>,
    pub boundary: Option<Attached>,
}

#[derive(Clone, Debug)]
pub enum Attached {
    Inline(Arc<Policy>),
    Managed {
        arn: String,
        origin: Origin,
        doubt: Option<String>,
    },
}

/// The document of an attached policy.
pub struct Resolved {
    pub policy: Arc<Policy>,
    /// The document is s3diode's own copy of a policy that AWS manages.
    pub is_bundled: bool,
}

impl Inventory {
    pub(super) fn role_arn(&self, path: Option<&str>, name: &str) -> String {
        let made_up = format!("/path{GENERATED}/");
        let path = match path {
            Some(path) if hole::is_in(path) => &made_up,
            Some(path) => path,
            None => "/",
        };
        format!(
            "arn:{}:iam::{}:role{path}{name}",
            self.home.partition, self.home.account
        )
    }

    pub(super) fn policy_arn(&self, name: &str) -> String {
        format!(
            "arn:{}:iam::{}:policy/{name}",
            self.home.partition, self.home.account
        )
    }

    /// The role of a name or an ARN, which need not be defined anywhere.
    pub fn role(&mut self, name: &str, origin: Option<&Origin>) -> &mut Role {
        let plain = match hole::name_in(name) {
            Some(label) => self.made_up(label),
            None => name_of(name).to_owned(),
        };
        let is_arn = name.starts_with("arn:") && !hole::is_in(name);
        let arn = if is_arn {
            name.to_owned()
        } else {
            self.role_arn(None, &plain)
        };
        let role = self
            .roles
            .entry(plain.to_lowercase())
            .or_insert_with(|| Role {
                arn: arn.clone(),
                label: None,
                origin: origin.cloned(),
                is_whole: false,
                is_path_known: false,
                is_defined: false,
                attached: Vec::new(),
                boundary: None,
                trust: None,
                holder: Holder::Code,
            });
        if is_arn && !role.is_defined {
            role.arn = arn;
            role.is_path_known = true;
        }
        role
    }

    /// If there are two definitions, either may be in force: the Allows of both are possible, and
    /// no Deny counts.
    pub(super) fn define_role(
        &mut self,
        arn: &str,
        origin: &Origin,
        definition: Definition<'_>,
    ) -> Result<()> {
        let trust = definition.trust.map(Policy::read).transpose()?;
        let holder = Holder::of(definition.trust, trust.as_ref());
        let role = self.role(arn, None);
        role.attached.extend(definition.attached);
        if let Some(first) = role.origin.clone()
            && role.is_defined
        {
            let attached = std::mem::take(&mut role.attached);
            role.attached = attached
                .into_iter()
                .map(|policy| policy.doubted(Some(DEFINED_TWICE)))
                .collect();
            role.boundary = None;
            role.holder = Holder::Code;
            role.trust = match (role.trust.take(), trust) {
                (Some(first), Some(second)) => Some(either(first, second)),
                (first, second) => first.or(second),
            };
            self.note_twice(&format!("the role {}", name_of(arn)), &first, origin);
            return Ok(());
        }
        role.label = definition.label;
        role.origin = Some(origin.clone());
        role.is_whole = true;
        role.is_defined = true;
        role.boundary = definition.boundary;
        role.trust = trust;
        role.holder = holder;
        Ok(())
    }

    pub(super) fn attach(&mut self, role: &str, origin: &Origin, attached: Attached) {
        if let Some(name) = hole::name_in(role) {
            self.of_unknown_role
                .push(attached.clone().doubted(Some(&unknown_value(name))));
        }
        self.role(role, Some(origin)).attached.push(attached);
    }

    /// The policies of a user or a group, in CloudFormation or in the AWS CLI's output.
    pub(super) fn add_policies_of_person(&mut self, node: &Node) {
        let inline = [
            "Policies.PolicyDocument",
            "PolicyDocument",
            "UserPolicyList.PolicyDocument",
            "GroupPolicyList.PolicyDocument",
        ];
        for document in fields::values(node, &inline) {
            // AWS would not put a malformed policy in force.
            if let Ok(attached) = Attached::inline(document) {
                self.of_people.push(attached);
            }
        }
        for arn in fields::texts(
            node,
            &["ManagedPolicyArns", "AttachedManagedPolicies.PolicyArn"],
        ) {
            self.of_people.push(Attached::managed(&arn, &node.origin));
        }
    }

    pub(super) fn define_policy(
        &mut self,
        arn: &str,
        origin: &Origin,
        policy: Policy,
    ) -> Result<()> {
        let mut policy = policy.attached_as(Layer::Identity)?;
        let key = managed::key(arn);
        if let Some((first, earlier)) = self.managed.remove(&key)
            && !managed::is_of_aws(arn)
        {
            policy = either(Arc::unwrap_or_clone(earlier), policy);
            self.note_twice(&format!("the policy {arn}"), &first, origin);
        }
        self.managed.insert(key, (origin.clone(), Arc::new(policy)));
        Ok(())
    }

    /// Finds the document of an attached policy. A managed policy that cannot be found may allow
    /// anything.
    pub fn resolve(&self, attached: &Attached) -> Resolved {
        let mut is_bundled = false;
        let (arn, origin, doubt) = match attached {
            Attached::Inline(policy) => {
                return Resolved {
                    policy: policy.clone(),
                    is_bundled,
                };
            }
            Attached::Managed { arn, origin, doubt } => (arn, origin, doubt),
        };
        let mut policy = if let Some((_, given)) = self.managed.get(&managed::key(arn)) {
            given.clone()
        } else if let Some(bundled) = managed::find(arn, &self.home.partition) {
            is_bundled = true;
            Arc::new(bundled)
        } else {
            let reason = hole::reason_in(arn).unwrap_or_else(|| missing_policy(arn));
            Arc::new(Policy::unknown(origin, reason))
        };
        if let Some(doubt) = doubt {
            policy = Arc::new(Policy::clone(&policy).doubted(doubt));
        }
        Resolved { policy, is_bundled }
    }

    pub(super) fn note_twice(
        &mut self,
        what: &str,
        first: &dyn std::fmt::Display,
        second: &Origin,
    ) {
        self.notes.insert(format!(
            "{what} is defined at {first} and at {second}, so what either allows counts, and what either denies \
             does not; for an exact answer, give only one"
        ));
    }
}

/// A policy that allows whatever one of the two may.
pub(super) fn either(mut first: Policy, second: Policy) -> Policy {
    first.has_allow |= second.has_allow;
    first.statements.extend(second.statements);
    first.doubted(DEFINED_TWICE)
}

impl Holder {
    /// The document may be a string, even a URL-encoded one, so its text is searched.
    fn of(document: Option<&Node>, policy: Option<&Policy>) -> Self {
        let (Some(document), Some(policy)) = (document, policy) else {
            return Self::Code;
        };
        let texts = fields::all_texts(document);
        let may_name_code = |text: &&str| hole::is_in(text) || names_service_for_code(text);
        let names_principal = |statement: &crate::Statement| {
            statement
                .principals
                .as_ref()
                .is_none_or(|all| all.is_negated || !all.listed.is_empty())
        };
        if texts.iter().any(may_name_code) {
            Self::Code
        } else if policy.statements.iter().any(names_principal)
            || texts.iter().any(|text| text.contains("AssumeRoleWith"))
        {
            Self::Principal
        } else {
            Self::Service
        }
    }
}

fn names_service_for_code(text: &str) -> bool {
    let text = percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .to_ascii_lowercase();
    for word in text
        .split(|character: char| !character.is_ascii_alphanumeric() && !".-".contains(character))
    {
        let is_service = word.contains(".amazonaws.") || word.ends_with(".aws.internal");
        let is_named = |name: &str| {
            word.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with('.'))
        };
        if is_service && !RUN_NO_CODE.split(' ').any(is_named) {
            return true;
        }
    }
    false
}

impl Attached {
    pub fn inline(document: &Node) -> Result<Self> {
        Ok(Self::Inline(Arc::new(
            Policy::read(document)?.attached_as(Layer::Identity)?,
        )))
    }

    pub fn unknown(origin: &Origin, reason: String) -> Self {
        Self::Inline(Arc::new(Policy::unknown(origin, reason)))
    }

    pub(super) fn managed(arn: &str, origin: &Origin) -> Self {
        Self::Managed {
            arn: arn.to_owned(),
            origin: origin.clone(),
            doubt: None,
        }
    }

    pub(super) fn doubted(self, reason: Option<&str>) -> Self {
        match (self, reason) {
            (Self::Inline(policy), Some(reason)) => {
                Self::Inline(Arc::new(Arc::unwrap_or_clone(policy).doubted(reason)))
            }
            (Self::Managed { arn, origin, .. }, Some(reason)) => Self::Managed {
                arn,
                origin,
                doubt: Some(reason.into()),
            },
            (same, None) => same,
        }
    }
}
