terraform {
  required_providers {
    aws = { source = "providers.test/hashicorp/aws" }
  }
}

variable "has_nat" {
  type = bool
}

data "aws_caller_identity" "here" {}

resource "aws_vpc" "this" {
  cidr_block = "10.0.0.0/16"
}

resource "aws_subnet" "private" {
  vpc_id     = aws_vpc.this.id
  cidr_block = "10.0.1.0/24"
}

resource "aws_route_table" "private" {
  vpc_id = aws_vpc.this.id
}

resource "aws_route_table_association" "private" {
  subnet_id      = aws_subnet.private.id
  route_table_id = aws_route_table.private.id
}

resource "aws_vpc_endpoint" "s3" {
  vpc_id          = aws_vpc.this.id
  service_name    = "com.amazonaws.us-east-1.s3"
  route_table_ids = [aws_route_table.private.id]
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Principal = "*"
      Action    = "s3:*"
      Resource  = "*"
      Condition = {
        StringEquals = {
          "aws:ResourceAccount"  = data.aws_caller_identity.here.account_id
          "aws:PrincipalAccount" = data.aws_caller_identity.here.account_id
        }
      }
    }]
  })
}

resource "aws_nat_gateway" "this" {
  count         = var.has_nat ? 1 : 0
  allocation_id = aws_eip.nat[0].id
  subnet_id     = aws_subnet.private.id
}

resource "aws_eip" "nat" {
  count = var.has_nat ? 1 : 0
}

resource "aws_route" "out" {
  count                  = var.has_nat ? 1 : 0
  route_table_id         = aws_route_table.private.id
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.this[0].id
}

output "subnet_id" {
  value = aws_subnet.private.id
}
