//! One account: who it is, which regions it has, and what belongs to no region.

use std::cell::RefCell;

use futures_util::future::{join_all, join4};
use s3diode_types::{Error, Result};
use serde::Serialize;
use serde_json::Value;

use crate::aws_cli::{AwsCli, Call, Failure};
use crate::options::{Options, is_region};
use crate::record::{Answer, Recorder};
use crate::regional::Region;
use crate::trails;

/// How far the collection of one account goes.
#[derive(Debug, Serialize)]
pub struct Covered {
    pub account: String,
    /// Every profile that leads to the account. Only the first was used.
    pub profiles: Vec<String>,
    pub regions: Vec<String>,
    pub regions_left_out: Vec<String>,
    /// The services that a region lacks, each as `SERVICE in REGION`.
    pub not_offered: Vec<String>,
}

/// An account whose answers are being collected.
pub struct Account<'a> {
    cli: &'a AwsCli<'a>,
    pub id: String,
    pub profile: Option<&'a str>,
    pub other_profiles: Vec<String>,
    /// A region that every account of its partition has.
    default_region: &'static str,
    pub regions: Vec<String>,
    regions_left_out: Vec<String>,
    not_offered: RefCell<Vec<String>>,
    answers: RefCell<Vec<Answer>>,
}

fn identity_call() -> Call {
    Call::new("sts", "get-caller-identity")
}

/// Returns the id of a profile's account, and the whole output that names it. Without an account's
/// id there is nowhere to record a gap, so a failure here ends the collection.
pub async fn identify(cli: &AwsCli<'_>, profile: Option<&str>) -> Result<(String, Value)> {
    let whose = match profile {
        Some(profile) => format!("the profile \"{profile}\""),
        None => "the AWS CLI's usual credentials".to_owned(),
    };
    let identity = match cli.run(profile, &identity_call()).await {
        Ok(identity) => identity,
        Err(Failure::NotInstalled) => {
            let message = "collect needs the AWS CLI, and there is no `aws` on the PATH";
            let help = "install it, for example with `pip install awscli`";
            return Err(Error::unsupported(message).help(help));
        }
        Err(Failure::Other(text)) => {
            let message = format!("cannot sign in with {whose}: {text}");
            let help = "check that `aws sts get-caller-identity` works, or run `aws sso login`";
            return Err(Error::upstream(message).help(help));
        }
    };
    let Some(id) = identity["Account"].as_str() else {
        let error = Error::upstream(format!("the AWS CLI named no account for {whose}"));
        return Err(error.help("check what `aws sts get-caller-identity` prints"));
    };
    Ok((id.to_owned(), identity))
}

impl<'a> Account<'a> {
    pub async fn sign_in(cli: &'a AwsCli<'a>, profile: Option<&'a str>) -> Result<Self> {
        let (id, identity) = identify(cli, profile).await?;
        let partition = identity["Arn"]
            .as_str()
            .and_then(|arn| arn.split(':').nth(1));
        let default_region = match partition {
            Some("aws-cn") => "cn-north-1",
            Some("aws-us-gov") => "us-gov-west-1",
            _ => "us-east-1",
        };
        let account = Self {
            cli,
            id,
            profile,
            other_profiles: Vec::new(),
            default_region,
            regions: Vec::new(),
            regions_left_out: Vec::new(),
            not_offered: RefCell::default(),
            answers: RefCell::default(),
        };
        account.recorder().keep(&identity_call(), identity);
        Ok(account)
    }

    pub fn recorder(&self) -> Recorder<'_> {
        Recorder {
            cli: self.cli,
            profile: self.profile,
            account: &self.id,
            answers: &self.answers,
        }
    }

    pub async fn choose_regions(&mut self, options: &Options) {
        let call = Call::new("ec2", "describe-regions");
        let Some(enabled) = self.enabled_regions(&call, options).await else {
            self.regions = options.regions.clone();
            return;
        };
        for region in enabled {
            if options.regions.is_empty() || options.regions.contains(&region) {
                self.regions.push(region);
            } else {
                self.regions_left_out.push(region);
            }
        }
        if !self.regions_left_out.is_empty() && !options.no_other_regions {
            let error = format!(
                "--region left out {}; if no code runs there, collect with --no-other-regions",
                self.regions_left_out.join(", ")
            );
            self.recorder().gap(&call, &error);
        }
    }

    /// `None` if the call failed, which is then on record.
    async fn enabled_regions(&self, call: &Call, options: &Options) -> Option<Vec<String>> {
        let recorder = self.recorder();
        let output = match recorder.attempt(call).await {
            Ok(output) => output,
            // The profile may have no region, or a region that the organization forbids.
            Err(_) => {
                let region = match options.regions.first() {
                    Some(region) => region,
                    None => self.default_region,
                };
                recorder.look_up(&call.clone().at(region)).await?
            }
        };
        let items = recorder.items(call, &output, "Regions");
        let mut regions = recorder.names(call, items, Some("RegionName"));
        if regions.is_empty() || !regions.iter().all(|region| is_region(region)) {
            recorder.gap(call, "the output is not a list of regions");
            return None;
        }
        regions.sort();
        recorder.keep(call, output);
        Some(regions)
    }

    pub async fn collect(&self) {
        let recorder = self.recorder();
        // This lists users and groups as well as roles, since their rights are the only sign that
        // AgentCore's built-in tools are used.
        let rights = Call::new("iam", "get-account-authorization-details");
        let regions = self.regions.iter().map(async |name| {
            let region = Region {
                recorder,
                name,
                not_offered: &self.not_offered,
            };
            region.collect().await;
        });
        let trails = trails::collect(recorder, &self.regions);
        join4(
            recorder.record(rights),
            self.buckets(),
            join_all(regions),
            trails,
        )
        .await;
    }

    async fn buckets(&self) {
        let recorder = self.recorder();
        // Only a listing in pages gives each bucket's region, and works beyond 10,000 buckets.
        let listing = Call {
            page_size: Some(1000),
            ..Call::new("s3api", "list-buckets")
        };
        let Some(output) = recorder.record(listing.clone()).await else {
            return;
        };
        let buckets = recorder.items(&listing, &output, "Buckets");
        join_all(buckets.iter().map(|bucket| self.bucket_policy(bucket))).await;
    }

    async fn bucket_policy(&self, bucket: &Value) {
        let recorder = self.recorder();
        let mut call =
            Call::new("s3api", "get-bucket-policy").with("Bucket", bucket["Name"].clone());
        if let Some(region) = bucket["BucketRegion"].as_str()
            && is_region(region)
        {
            call = call.at(region);
        }
        match recorder.attempt(&call).await {
            Ok(policy) => recorder.keep(&call, policy),
            Err(failure) if failure.has_code("NoSuchBucketPolicy") => {}
            Err(failure) => recorder.gap(&call, failure.text()),
        }
    }

    /// The answers come in a fixed order, so that two collections can be compared.
    pub fn finish(self) -> (Covered, Vec<Answer>) {
        let mut answers = self.answers.into_inner();
        answers.sort_by_cached_key(|answer| {
            // The organization's calls are made one by one from its root down, and stay in that
            // order.
            if answer.service == "organizations" {
                return (None, answer.service, "", String::new());
            }
            (
                answer.region.clone(),
                answer.service,
                answer.command,
                answer.parameters.to_string(),
            )
        });
        let mut not_offered = self.not_offered.into_inner();
        not_offered.sort();
        let mut profiles = Vec::new();
        if let Some(profile) = self.profile {
            profiles.push(profile.to_owned());
        }
        profiles.extend(self.other_profiles);
        let covered = Covered {
            account: self.id,
            profiles,
            regions: self.regions,
            regions_left_out: self.regions_left_out,
            not_offered,
        };
        (covered, answers)
    }
}
