terraform {
  required_providers {
    aws = { source = "providers.test/hashicorp/aws" }
  }
}

variable "bucket" {
  type = string
}

resource "aws_iam_role" "this" {
  name = "sandbox-exec"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "bedrock-agentcore.amazonaws.com" } }]
  })
}

# This is read only during the apply, so the plan has its blocks and not its JSON.
data "aws_iam_policy_document" "read" {
  depends_on = [aws_iam_role.this]
  statement {
    actions   = ["s3:GetObjectVersion"]
    resources = ["arn:aws:s3:::${var.bucket}/in/a"]
    condition {
      test     = "StringEquals"
      variable = "s3:VersionId"
      values   = ["v1"]
    }
  }
}

resource "aws_iam_policy" "read" {
  name   = "read"
  policy = data.aws_iam_policy_document.read.json
}

resource "aws_iam_role_policy_attachment" "read" {
  role       = aws_iam_role.this.id
  policy_arn = aws_iam_policy.read.arn
}

output "role_arn" {
  value = aws_iam_role.this.arn
}
