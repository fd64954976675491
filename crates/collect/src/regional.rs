//! One region of an account: its networks, and every resource in it that runs code.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join, join_all, join3, join5};
use serde_json::{Value, json};

use crate::aws_cli::{Call, Failure};
use crate::record::Recorder;

const AGENTCORE: &str = "bedrock-agentcore-control";
/// The most names that each of these calls takes.
const SERVICES_PER_CALL: usize = 10;
const TASKS_PER_CALL: usize = 100;
const PROJECTS_PER_CALL: usize = 100;
/// What the resolvers of glibc, musl and macOS say when DNS knows no such host. The standard
/// library gives their answer only as text.
const NO_SUCH_HOST: [&str; 3] = [
    "Name or service not known",
    "Name does not resolve",
    "nodename nor servname provided",
];

/// A kind of resource that is listed, and then described one by one.
struct Kind {
    list: &'static str,
    /// The key of the list in that command's output.
    items: &'static str,
    /// The field of an item that names it, which is also the parameter of `describe`.
    id: &'static str,
    describe: &'static str,
}

const INTERPRETERS: Kind = Kind {
    list: "list-code-interpreters",
    items: "codeInterpreterSummaries",
    id: "codeInterpreterId",
    describe: "get-code-interpreter",
};
const BROWSERS: Kind = Kind {
    list: "list-browsers",
    items: "browserSummaries",
    id: "browserId",
    describe: "get-browser",
};
const SAGEMAKER_RESOURCES: [Kind; 3] = [
    Kind {
        list: "list-notebook-instances",
        items: "NotebookInstances",
        id: "NotebookInstanceName",
        describe: "describe-notebook-instance",
    },
    Kind {
        list: "list-domains",
        items: "Domains",
        id: "DomainId",
        describe: "describe-domain",
    },
    Kind {
        list: "list-models",
        items: "Models",
        id: "ModelName",
        describe: "describe-model",
    },
];
const SAGEMAKER_JOBS: [Kind; 2] = [
    Kind {
        list: "list-training-jobs",
        items: "TrainingJobSummaries",
        id: "TrainingJobName",
        describe: "describe-training-job",
    },
    Kind {
        list: "list-processing-jobs",
        items: "ProcessingJobSummaries",
        id: "ProcessingJobName",
        describe: "describe-processing-job",
    },
];

pub struct Region<'a> {
    pub recorder: Recorder<'a>,
    pub name: &'a str,
    pub not_offered: &'a RefCell<Vec<String>>,
}

impl Region<'_> {
    pub async fn collect(&self) {
        let ec2 = [
            "describe-vpc-endpoints",
            "describe-route-tables",
            "describe-subnets",
            "describe-instances",
        ];
        let ec2 = join_all(ec2.map(|command| self.recorder.record(self.call("ec2", command))));
        let workloads = join5(
            self.agentcore(),
            self.lambda(),
            self.ecs(),
            self.sagemaker(),
            self.codebuild(),
        );
        join(ec2, workloads).await;
    }

    fn call(&self, service: &'static str, command: &'static str) -> Call {
        Call::new(service, command).at(self.name)
    }

    /// The first listing of a service that some regions lack. `None` if this region lacks the
    /// service.
    async fn list_if_offered(&self, call: &Call, key: &str) -> Option<Vec<Value>> {
        match self.recorder.attempt(call).await {
            Ok(output) => Some(self.recorder.items(call, &output, key).to_vec()),
            Err(failure) if self.lacks(call.service, &failure).await => {
                self.not_offered
                    .borrow_mut()
                    .push(format!("{} in {}", call.service, self.name));
                None
            }
            Err(failure) => {
                self.recorder.gap(call, failure.text());
                Some(Vec::new())
            }
        }
    }

    /// The CLI reports a service that a region lacks as it reports a network that is down. The
    /// difference is that DNS then knows no such host, while it does know the region's EC2.
    async fn lacks(&self, service: &str, failure: &Failure) -> bool {
        let suffix = if self.name.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        let host = format!("{service}.{}.{suffix}", self.name);
        let cannot_connect = format!("Could not connect to the endpoint URL: \"https://{host}/");
        if !failure.text().contains(&cannot_connect) {
            return false;
        }
        let Err(cause) = tokio::net::lookup_host((host, 443)).await else {
            return false;
        };
        let cause = cause.to_string();
        if !NO_SUCH_HOST.iter().any(|words| cause.contains(words)) {
            return false;
        }
        let ec2_host = format!("ec2.{}.{suffix}", self.name);
        tokio::net::lookup_host((ec2_host, 443)).await.is_ok()
    }

    async fn describe_each(&self, kind: &Kind, listing: &Call, mut items: Vec<Value>) {
        items.retain(|item| item["status"] != "DELETED");
        let ids = self.recorder.names(listing, &items, Some(kind.id));
        let describe = |id| {
            let call = self.call(listing.service, kind.describe).with(kind.id, id);
            self.recorder.record(call)
        };
        join_all(ids.into_iter().map(describe)).await;
    }

    async fn list_and_describe(&self, kind: &Kind, listing: Call) {
        let items = self.recorder.list(&listing, kind.items).await;
        self.describe_each(kind, &listing, items).await;
    }

    async fn agentcore(&self) {
        let listing = self
            .call(AGENTCORE, INTERPRETERS.list)
            .with("type", "CUSTOM");
        let Some(interpreters) = self.list_if_offered(&listing, INTERPRETERS.items).await else {
            return;
        };
        let browsers = self.call(AGENTCORE, BROWSERS.list).with("type", "CUSTOM");
        let browsers = self.list_and_describe(&BROWSERS, browsers);
        let interpreters = self.describe_each(&INTERPRETERS, &listing, interpreters);
        join3(interpreters, browsers, self.agent_runtimes()).await;
    }

    async fn agent_runtimes(&self) {
        let listing = self.call(AGENTCORE, "list-agent-runtimes");
        let ids = self
            .recorder
            .list_names(&listing, "agentRuntimes", Some("agentRuntimeId"))
            .await;
        join_all(ids.iter().map(|id| self.agent_runtime(id))).await;
    }

    /// An endpoint can still serve an older version, with the role and the network that it had.
    async fn agent_runtime(&self, id: &str) {
        let get = self
            .call(AGENTCORE, "get-agent-runtime")
            .with("agentRuntimeId", id);
        let Some(latest) = self.recorder.record(get.clone()).await else {
            return;
        };
        let listing = self
            .call(AGENTCORE, "list-agent-runtime-endpoints")
            .with("agentRuntimeId", id);
        let endpoints = self.recorder.list(&listing, "runtimeEndpoints").await;
        let mut versions = BTreeSet::new();
        for endpoint in &endpoints {
            versions.extend(endpoint["liveVersion"].as_str());
            versions.extend(endpoint["targetVersion"].as_str());
        }
        for version in versions {
            if latest["agentRuntimeVersion"] != version {
                let call = get.clone().with("agentRuntimeVersion", version);
                self.recorder.record(call).await;
            }
        }
    }

    /// A published version keeps the role and the network that it had, and can still be invoked. Of
    /// what may be thousands, one version is kept for each set-up that a function no longer has.
    async fn lambda(&self) {
        let listing = self.call("lambda", "list-functions");
        let Some(output) = self.recorder.record(listing.clone()).await else {
            return;
        };
        let functions = self.recorder.items(&listing, &output, "Functions");
        let mut known: BTreeSet<String> = functions.iter().map(set_up).collect();
        if known.is_empty() {
            return;
        }
        let listing = listing.with("FunctionVersion", "ALL");
        let mut versions = self.recorder.list(&listing, "Functions").await;
        versions.retain(|version| known.insert(set_up(version)));
        if !versions.is_empty() {
            self.recorder.keep(&listing, json!({"Functions": versions}));
        }
    }

    /// The task definitions are those in use, and the latest revision of each family.
    async fn ecs(&self) {
        let listing = self.call("ecs", "list-clusters");
        let clusters = self
            .recorder
            .list_names(&listing, "clusterArns", None)
            .await;
        let in_use = join_all(clusters.iter().map(|cluster| self.cluster(cluster))).await;
        let mut definitions: BTreeSet<String> = in_use.into_iter().flatten().collect();
        let listing = self
            .call("ecs", "list-task-definitions")
            .with("status", "ACTIVE");
        let active = self
            .recorder
            .list_names(&listing, "taskDefinitionArns", None)
            .await;
        definitions.extend(latest_revisions(active));
        let describe = |arn| {
            let call = self.call("ecs", "describe-task-definition");
            self.recorder.record(call.with("taskDefinition", arn))
        };
        join_all(definitions.into_iter().map(describe)).await;
    }

    /// Gives the task definitions that the cluster's services and tasks use.
    async fn cluster(&self, cluster: &str) -> Vec<String> {
        let call = |command| self.call("ecs", command).with("cluster", cluster);
        let services = self
            .recorder
            .list_names(&call("list-services"), "serviceArns", None)
            .await;
        let tasks = self
            .recorder
            .list_names(&call("list-tasks"), "taskArns", None)
            .await;
        let mut calls = Vec::new();
        for names in services.chunks(SERVICES_PER_CALL) {
            calls.push(call("describe-services").with("services", names));
        }
        for names in tasks.chunks(TASKS_PER_CALL) {
            calls.push(call("describe-tasks").with("tasks", names));
        }
        let outputs = join_all(calls.iter().map(|call| self.recorder.record(call.clone()))).await;

        let mut definitions = Vec::new();
        for (call, output) in calls.iter().zip(outputs) {
            let Some(output) = output else { continue };
            // ECS reports failures inside a successful answer. What is MISSING has ended since it
            // was listed.
            for failure in listed(&output, "failures") {
                if failure["reason"] != "MISSING" {
                    self.recorder
                        .gap(call, &format!("ECS did not describe everything: {failure}"));
                }
            }
            definitions.extend(task_definitions(&output));
        }
        definitions
    }

    async fn sagemaker(&self) {
        let mut listings = Vec::new();
        for kind in &SAGEMAKER_RESOURCES {
            listings.push(self.list_and_describe(kind, self.call("sagemaker", kind.list)));
        }
        for kind in &SAGEMAKER_JOBS {
            let listing = self
                .call("sagemaker", kind.list)
                .with("StatusEquals", "InProgress");
            listings.push(self.list_and_describe(kind, listing));
        }
        join(join_all(listings), self.user_profiles()).await;
    }

    /// A user of a domain can have a role other than the domain's.
    async fn user_profiles(&self) {
        let listing = self.call("sagemaker", "list-user-profiles");
        let profiles = self.recorder.list(&listing, "UserProfiles").await;
        let calls = profiles.iter().map(|profile| {
            let call = self
                .call("sagemaker", "describe-user-profile")
                .with("DomainId", profile["DomainId"].clone())
                .with("UserProfileName", profile["UserProfileName"].clone());
            self.recorder.record(call)
        });
        join_all(calls).await;
    }

    async fn codebuild(&self) {
        let listing = self.call("codebuild", "list-projects");
        let Some(projects) = self.list_if_offered(&listing, "projects").await else {
            return;
        };
        let names = self.recorder.names(&listing, &projects, None);
        for batch in names.chunks(PROJECTS_PER_CALL) {
            let call = self
                .call("codebuild", "batch-get-projects")
                .with("names", batch);
            self.recorder.record(call).await;
        }
    }
}

/// A list that an output may leave out.
fn listed<'a>(output: &'a Value, key: &str) -> &'a [Value] {
    output[key].as_array().map_or(&[], Vec::as_slice)
}

/// The task definitions that an output of `describe-services` or `describe-tasks` names.
fn task_definitions(output: &Value) -> Vec<String> {
    let mut arns = Vec::new();
    for service in listed(output, "services") {
        for key in ["deployments", "taskSets"] {
            for part in listed(service, key) {
                arns.push(&part["taskDefinition"]);
            }
        }
        arns.push(&service["taskDefinition"]);
    }
    for task in listed(output, "tasks") {
        arns.push(&task["taskDefinitionArn"]);
    }
    arns.into_iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

/// All that decides what a version of a function can reach.
fn set_up(function: &Value) -> String {
    let subnets = listed(&function["VpcConfig"], "SubnetIds");
    let has_ipv6 = function["VpcConfig"]["Ipv6AllowedForDualStack"] == true;
    let file_systems = listed(function, "FileSystemConfigs");
    json!([
        function["FunctionName"],
        function["Role"],
        subnets,
        has_ipv6,
        file_systems
    ])
    .to_string()
}

fn latest_revisions(arns: Vec<String>) -> Vec<String> {
    let mut latest: BTreeMap<String, (u64, String)> = BTreeMap::new();
    for arn in arns {
        let (family, revision) = arn.rsplit_once(':').unwrap_or((&arn, ""));
        let revision = revision.parse().unwrap_or(0);
        let is_latest = latest
            .get(family)
            .is_none_or(|(known, _)| *known < revision);
        if is_latest {
            latest.insert(family.to_owned(), (revision, arn));
        }
    }
    latest.into_values().map(|(_, arn)| arn).collect()
}
