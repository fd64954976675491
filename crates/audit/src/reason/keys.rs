//! Which values each condition key can have in a request from the sandbox, and who decides that.

use super::parties::{Actor, Home, Party, org_shape};
use crate::automaton::{Glob, Kinds, Shape};
use crate::catalogue::Action;
use crate::request::is_party_key;
use crate::{Caller, Owner, Who};

pub const VERSION: &str = "s3:versionid";

/// How a request gets to S3.
#[derive(Clone, Debug)]
pub enum Network {
    Endpoint {
        id: Option<String>,
        vpc: Option<String>,
    },
    Internet,
    Unknown,
}

/// The parts of a request other than its action, its resource, and the keys that are open.
#[derive(Clone, Copy, Debug)]
pub struct Scenario<'a> {
    pub home: &'a Home,
    pub network: &'a Network,
    pub actor: &'a Actor,
    pub owner: &'a Party,
    pub owner_kind: Owner,
}

/// The values that a condition key can have in one scenario.
#[derive(Debug)]
pub enum Key {
    /// An absent key has no values.
    Fixed(Vec<String>),
    Open(Open),
}

/// A key whose value the scenario does not decide.
#[derive(Debug)]
pub struct Open {
    /// The code or its accomplice chooses the value. Otherwise the key has a value that the inputs
    /// do not show.
    pub is_chosen: bool,
    pub may_be_absent: bool,
    pub is_list: bool,
    pub shape: Shape,
}

impl Open {
    /// Whether every request has one value for the key, which neither the code nor the inputs
    /// decide.
    pub fn is_given(&self) -> bool {
        !self.is_chosen && !self.may_be_absent && !self.is_list
    }

    /// A value to show in a witness.
    pub fn example(&self, key: &str) -> String {
        match key {
            "aws:userid" => "AROAEXAMPLEID:session".to_owned(),
            "aws:sourceip" => "192.0.2.1".to_owned(),
            _ => self.shape.samples.first().cloned().unwrap_or_default(),
        }
    }
}

impl Scenario<'_> {
    /// The values that the lower-case key can have in a request for the action.
    pub fn key(&self, key: &str, action: &Action<'_>) -> Key {
        let Actor { who, caller, party } = self.actor;
        let arn = if let Caller::Signed(arn) = caller {
            Some(arn.as_str())
        } else {
            None
        };
        let is_role = arn.is_some_and(|arn| arn.contains(":role/"));
        let is_admin = matches!(who, Who::Foreign | Who::Neighbour);
        let is_of_other_account = self.owner_kind != Owner::Account;
        match (key.split('/').next().unwrap_or(key), self.network) {
            ("aws:resourceaccount" | "s3:resourceaccount", _) => fixed(Some(&self.owner.account)),
            ("aws:resourceorgid", _) => self.org_id(self.owner),
            ("aws:resourceorgpaths", _) => self.org_paths(self.owner),
            ("aws:principalaccount", _) => fixed(Some(&party.account)),
            ("aws:principalarn", _) => fixed(arn),
            ("aws:principaltype", _) => fixed(Some(match arn {
                None => "Anonymous",
                _ if is_role => "AssumedRole",
                Some(arn) if arn.ends_with(":root") => "Account",
                Some(arn) if arn.contains(":user/") => "User",
                Some(_) => "FederatedUser",
            })),
            ("aws:userid", _) if arn.is_none() => fixed(Some("anonymous")),
            ("aws:userid", _) => present(false, anything()),
            ("aws:principalisawsservice", _) => fixed(arn.and(Some("false"))),
            // AWS says that every request has this key, and shows it only in signed ones.
            ("aws:viaawsservice", _) if arn.is_none() => Key::Open(Open {
                shape: Shape::new([Glob::literal("false")], "false"),
                ..open(false)
            }),
            ("aws:viaawsservice", _) => fixed(Some("false")),
            (name, _)
                if arn.is_none() && OF_A_PRINCIPAL.iter().any(|start| name.starts_with(start)) =>
            {
                fixed(None)
            }
            ("aws:principalorgid", _) => self.org_id(party),
            ("aws:principalorgpaths", _) => self.org_paths(party),
            ("aws:username", _) if *who == Who::Role && is_role => fixed(None),
            // A session's tags override the role's, so even those are not known.
            ("aws:username" | "aws:principaltag", _) => Key::Open(open(is_admin)),
            (name, _) if OF_A_SERVICE.contains(&name) => fixed(None),

            ("aws:sourcevpce", Network::Endpoint { id: known, .. }) => {
                network_id(known.as_deref(), "vpce-")
            }
            ("aws:sourcevpc", Network::Endpoint { vpc, .. }) => network_id(vpc.as_deref(), "vpc-"),
            ("aws:sourceip", Network::Endpoint { .. }) => fixed(None),
            ("aws:sourceip", Network::Internet) => present(false, anything()),
            (name, Network::Internet)
                if OF_AN_ENDPOINT.iter().any(|start| name.starts_with(start)) =>
            {
                fixed(None)
            }
            ("aws:securetransport", _) => present(
                true,
                Shape::new(["true", "false"].map(Glob::literal), "true"),
            ),
            ("aws:useragent" | "aws:referer", _) => Key::Open(open(true)),

            (name, _) => match action.has_key(key) {
                None => Key::Open(Open {
                    is_list: true,
                    ..open(false)
                }),
                Some(false) => fixed(None),
                Some(true) if name.contains("accesspoint") && action.names_bucket() => fixed(None),
                Some(true) if key == VERSION && action.needs_version() => present(true, anything()),
                Some(true) if OF_A_RESOURCE.contains(&name) => Key::Open(open(is_of_other_account)),
                // These keys come with credentials from S3 Access Grants.
                Some(true) if name.starts_with("s3:accessgrant") => Key::Open(open(is_admin)),
                Some(true) => Key::Open(Open {
                    is_list: name.ends_with("keys") || name.ends_with("fields"),
                    ..open(true)
                }),
            },
        }
    }

    /// The id of the party's organisation, which is not known unless the home's is.
    fn org_id(&self, party: &Party) -> Key {
        if self.home.org.is_some() {
            return fixed(party.org.as_deref());
        }
        Key::Open(Open {
            shape: org_shape(),
            ..open(false)
        })
    }

    fn org_paths(&self, party: &Party) -> Key {
        if self.home.org.is_none() {
            return Key::Open(open(false));
        }
        let Some(org) = &party.org else {
            return fixed(None);
        };
        let any_path = Glob::of(&format!("{org}/*/"));
        present(false, Shape::new([any_path], format!("{org}/r-root/")))
    }

    /// Whether the key's value merely stands for its class of accounts or callers. Such a value
    /// says nothing about which other texts the real value could match.
    pub fn is_representative(&self, key: &str) -> bool {
        if !is_party_key(key) {
            false
        } else if key.starts_with("aws:principal") {
            matches!(self.actor.who, Who::Foreign | Who::Neighbour)
        } else {
            self.owner_kind != Owner::Account
        }
    }
}

/// A key that has this value, or that is absent for `None`.
fn fixed(value: Option<&str>) -> Key {
    Key::Fixed(Vec::from_iter(value.map(str::to_owned)))
}

/// A key that may have any one value, or be absent.
fn open(is_chosen: bool) -> Open {
    Open {
        is_chosen,
        may_be_absent: true,
        is_list: false,
        shape: anything(),
    }
}

/// A key that always has one value of this shape.
fn present(is_chosen: bool, shape: Shape) -> Key {
    Key::Open(Open {
        is_chosen,
        may_be_absent: false,
        is_list: false,
        shape,
    })
}

/// The id of a VPC or an endpoint. An id that is not known may be any text that begins with
/// `start`.
fn network_id(known: Option<&str>, start: &str) -> Key {
    if known.is_some() {
        return fixed(known);
    }
    let any_id = Glob::of(&format!("{start}*"));
    present(false, Shape::new([any_id], format!("{start}0123abcd")))
}

/// How the keys start that an unsigned request lacks.
const OF_A_PRINCIPAL: [&str; 6] = [
    "aws:principal",
    "aws:username",
    "aws:multifactor",
    "aws:tokenissue",
    "aws:sourceidentity",
    "aws:federated",
];
/// How the keys start that only a request through an endpoint has. `aws:Ec2InstanceSourceVpc` is
/// not one: it goes wherever an instance's credentials go.
const OF_AN_ENDPOINT: [&str; 3] = ["aws:sourcevpc", "aws:vpce", "aws:vpcsourceip"];
/// Only a request that an AWS service makes has these.
const OF_A_SERVICE: [&str; 9] = [
    "aws:calledvia",
    "aws:calledviafirst",
    "aws:calledvialast",
    "aws:principalservicename",
    "aws:principalservicenameslist",
    "aws:sourceaccount",
    "aws:sourcearn",
    "aws:sourceorgid",
    "aws:sourceorgpaths",
];
/// The owner of the resource decides these.
const OF_A_RESOURCE: [&str; 5] = [
    "aws:resourcetag",
    "s3:accesspointnetworkorigin",
    "s3:accesspointtag",
    "s3:buckettag",
    "s3:existingobjecttag",
];

/// The sample is long enough for a variable that names a bucket.
fn anything() -> Shape {
    Shape::new([Glob::at_least(0, Kinds::ANY)], "any")
}
