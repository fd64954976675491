//! The resources that run code, and those that say where and with which role, as the inputs declare
//! them.
//!
//! They may name each other across files, so [`crate::workloads`] joins them once all are read.

use super::{fields, is_real};
use crate::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Interpreter,
    Runtime,
    Browser,
    Function,
    TaskDefinition,
    Service,
    Task,
    Notebook,
    Domain,
    UserProfile,
    Model,
    Job,
    Project,
    Instance,
    ScalingGroup,
    LaunchTemplate,
    InstanceProfile,
    Interface,
    InterfaceAttachment,
}

#[derive(Debug)]
pub struct Declared {
    pub kind: Type,
    /// The name in the report.
    pub name: String,
    /// What a template calls the resource.
    pub label: Option<String>,
    /// The texts by which other resources name it.
    pub aliases: Vec<String>,
    /// The fields, with references resolved and with the origin of the whole resource.
    pub values: Node,
    /// The resource is a function that only backs the custom resources of its template.
    pub is_provider: bool,
}

/// Each type with its name in CloudFormation and its name in Terraform.
const TYPES: [(Type, &str, &str); 24] = [
    (
        Type::Interpreter,
        "AWS::BedrockAgentCore::CodeInterpreterCustom",
        "aws_bedrockagentcore_code_interpreter",
    ),
    (
        Type::Runtime,
        "AWS::BedrockAgentCore::Runtime",
        "aws_bedrockagentcore_agent_runtime",
    ),
    (
        Type::Browser,
        "AWS::BedrockAgentCore::BrowserCustom",
        "aws_bedrockagentcore_browser",
    ),
    (
        Type::Function,
        "AWS::Lambda::Function",
        "aws_lambda_function",
    ),
    (
        Type::TaskDefinition,
        "AWS::ECS::TaskDefinition",
        "aws_ecs_task_definition",
    ),
    (Type::Service, "AWS::ECS::Service", "aws_ecs_service"),
    (Type::Service, "AWS::ECS::TaskSet", "aws_ecs_task_set"),
    (
        Type::Notebook,
        "AWS::SageMaker::NotebookInstance",
        "aws_sagemaker_notebook_instance",
    ),
    (
        Type::Domain,
        "AWS::SageMaker::Domain",
        "aws_sagemaker_domain",
    ),
    (
        Type::UserProfile,
        "AWS::SageMaker::UserProfile",
        "aws_sagemaker_user_profile",
    ),
    // These also run in a domain, which the inputs may lack.
    (
        Type::UserProfile,
        "AWS::SageMaker::Space",
        "aws_sagemaker_space",
    ),
    (
        Type::UserProfile,
        "AWS::SageMaker::App",
        "aws_sagemaker_app",
    ),
    (Type::Model, "AWS::SageMaker::Model", "aws_sagemaker_model"),
    (
        Type::Job,
        "AWS::SageMaker::ProcessingJob",
        "aws_sagemaker_processing_job",
    ),
    (
        Type::Job,
        "AWS::SageMaker::TrainingJob",
        "aws_sagemaker_training_job",
    ),
    (
        Type::Project,
        "AWS::CodeBuild::Project",
        "aws_codebuild_project",
    ),
    (Type::Instance, "AWS::EC2::Instance", "aws_instance"),
    (
        Type::Instance,
        "AWS::EC2::Instance",
        "aws_spot_instance_request",
    ),
    (
        Type::ScalingGroup,
        "AWS::AutoScaling::AutoScalingGroup",
        "aws_autoscaling_group",
    ),
    (
        Type::LaunchTemplate,
        "AWS::EC2::LaunchTemplate",
        "aws_launch_template",
    ),
    (
        Type::LaunchTemplate,
        "AWS::AutoScaling::LaunchConfiguration",
        "aws_launch_configuration",
    ),
    (
        Type::InstanceProfile,
        "AWS::IAM::InstanceProfile",
        "aws_iam_instance_profile",
    ),
    (
        Type::Interface,
        "AWS::EC2::NetworkInterface",
        "aws_network_interface",
    ),
    (
        Type::InterfaceAttachment,
        "AWS::EC2::NetworkInterfaceAttachment",
        "aws_network_interface_attachment",
    ),
];

impl Type {
    pub fn in_cloudformation(name: &str) -> Option<Self> {
        TYPES
            .iter()
            .find(|(_, in_cloudformation, _)| *in_cloudformation == name)
            .map(|(kind, ..)| *kind)
    }

    pub fn in_terraform(name: &str) -> Option<Self> {
        TYPES
            .iter()
            .find(|(.., in_terraform)| *in_terraform == name)
            .map(|(kind, ..)| *kind)
    }

    /// The `aws` provider's name for a type of `awscc`, which is CloudFormation's name in another
    /// spelling.
    pub fn name_for_awscc(name: &str) -> Option<&'static str> {
        let wanted = fields::plain(name.strip_prefix("awscc_")?);
        let is_wanted = |known: &str| {
            known
                .trim_start_matches("AWS::")
                .replace("::", "")
                .eq_ignore_ascii_case(&wanted)
        };
        TYPES
            .iter()
            .find(|(_, known, _)| is_wanted(known))
            .map(|(.., name)| *name)
    }

    /// The fields that hold its ARN or id, and then those that hold its name.
    fn naming_fields(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Interpreter => (&["CodeInterpreterArn"], &["Name", "CodeInterpreterId"]),
            Self::Runtime => (
                &["AgentRuntimeArn"],
                &["AgentRuntimeName", "AgentRuntimeId"],
            ),
            Self::Browser => (&["BrowserArn"], &["Name", "BrowserId"]),
            Self::Function => (&["FunctionArn"], &["FunctionName"]),
            Self::TaskDefinition => (
                &["TaskDefinitionArn", "Arn", "ArnWithoutRevision"],
                &["Family"],
            ),
            Self::Service => (&["ServiceArn"], &["ServiceName", "Name"]),
            Self::Task => (&["TaskArn"], &[]),
            Self::Notebook => (&["NotebookInstanceArn"], &["NotebookInstanceName", "Name"]),
            Self::Domain => (&["DomainArn", "DomainId"], &["DomainName"]),
            Self::UserProfile => (&["UserProfileArn"], &["UserProfileName"]),
            Self::Model => (&["ModelArn"], &["ModelName", "Name"]),
            Self::Job => (
                &["ProcessingJobArn", "TrainingJobArn"],
                &["ProcessingJobName", "TrainingJobName"],
            ),
            Self::Project => (&["Arn"], &["Name"]),
            Self::Instance => (&["InstanceId"], &[]),
            Self::ScalingGroup => (&["AutoScalingGroupARN"], &["AutoScalingGroupName", "Name"]),
            Self::LaunchTemplate => (
                &["LaunchTemplateId"],
                &["LaunchTemplateName", "LaunchConfigurationName", "Name"],
            ),
            Self::InstanceProfile => (&["Arn"], &["InstanceProfileName", "Name"]),
            Self::Interface | Self::InterfaceAttachment => (&[], &[]),
        }
    }
}

impl Declared {
    /// `references` are what a template's references to it evaluate to.
    pub fn in_template(kind: Type, label: &str, references: Vec<String>, values: Node) -> Self {
        let (_, names) = kind.naming_fields();
        let name = fields::text(&values, names)
            .filter(|name| is_real(name))
            .unwrap_or(label)
            .to_owned();
        let mut declared = Self {
            name,
            label: Some(label.to_owned()),
            ..Self::in_output(kind, values)
        };
        declared.aliases.extend(references);
        declared
    }

    /// A resource in the AWS CLI's output.
    pub fn in_output(kind: Type, values: Node) -> Self {
        let (ids, names) = kind.naming_fields();
        let mut aliases = fields::texts(&values, ids);
        aliases.extend(fields::texts(&values, names));
        let name = aliases
            .first()
            .cloned()
            .unwrap_or_else(|| values.origin.file().to_owned());
        if let Some(family) = fields::text(&values, &["Family"])
            && let Some(revision) = fields::text(&values, &["Revision"])
        {
            aliases.push(format!("{family}:{revision}"));
        }
        Self {
            kind,
            name,
            label: None,
            aliases,
            values,
            is_provider: false,
        }
    }
}
