# Two interpreters with one role. `closed` reaches only an endpoint, and `leaky` also has a NAT route.
terraform {
  required_providers {
    aws = { source = "providers.test/hashicorp/aws" }
  }
}

provider "aws" {
  region                  = "us-east-1"
  skip_metadata_api_check = true
  s3_use_path_style       = true
}

resource "aws_s3_bucket" "data" {
  bucket = "acme-data"
}

module "sandbox" {
  source = "./sandbox"
  bucket = "acme-data"
}

module "network" {
  source   = "./network"
  for_each = { closed = false, leaky = true }
  has_nat  = each.value
}

resource "aws_bedrockagentcore_code_interpreter" "closed" {
  name               = "closed"
  execution_role_arn = module.sandbox.role_arn
  network_configuration {
    network_mode = "VPC"
    vpc_config {
      subnets         = [module.network["closed"].subnet_id]
      security_groups = ["sg-0123456789abcdef0"]
    }
  }
}

resource "aws_bedrockagentcore_code_interpreter" "leaky" {
  name               = "leaky"
  execution_role_arn = module.sandbox.role_arn
  network_configuration {
    network_mode = "VPC"
    vpc_config {
      subnets         = [module.network["leaky"].subnet_id]
      security_groups = ["sg-0123456789abcdef0"]
    }
  }
}
