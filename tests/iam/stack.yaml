# An interpreter that is contained with the defaults.
Parameters:
  Mode: {Type: String, Default: VPC}
  Actions: {Type: CommaDelimitedList, Default: 's3:GetObjectVersion'}
  Internet:
    Type: String
    Default: 'no'
Mappings:
  Pinned:
    Input: {Key: in/a, Version: v1}
Conditions:
  HasInternet: !Not [!Equals [!Ref Internet, 'no']]
Resources:
  Data:
    Type: AWS::S3::Bucket
  Role:
    Type: AWS::IAM::Role
    Properties:
      Policies:
        - PolicyName: read
          PolicyDocument:
            Version: 2012-10-17
            Statement:
              - Effect: Allow
                Action: !Ref Actions
                Resource: !Sub ['${Data.Arn}/${Key}', {Key: !FindInMap [Pinned, Input, Key]}]
                Condition:
                  StringEquals:
                    s3:VersionId: !FindInMap [Pinned, Input, Version]
              - !If
                - HasInternet
                - {Effect: Allow, Action: 's3:*', Resource: '*'}
                - !Ref AWS::NoValue
  Vpc:
    Type: AWS::EC2::VPC
  Subnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc}
  Table:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}
  Association:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref Subnet, RouteTableId: !Ref Table}
  Out:
    Type: AWS::EC2::Route
    Condition: HasInternet
    Properties: {RouteTableId: !Ref Table, DestinationCidrBlock: 0.0.0.0/0, NatGatewayId: nat-1}
  Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.s3
      RouteTableIds: [!Ref Table]
      PolicyDocument:
        Version: 2012-10-17
        Statement:
          - Effect: Allow
            Principal: '*'
            Action: s3:*
            Resource: '*'
            Condition:
              ArnEquals:
                aws:PrincipalArn: !GetAtt Role.Arn
              StringEquals:
                aws:ResourceAccount: !Ref AWS::AccountId
  Tool:
    Type: AWS::BedrockAgentCore::CodeInterpreterCustom
    Properties:
      Name: tool
      ExecutionRoleArn: !GetAtt [Role, Arn]
      NetworkConfiguration:
        NetworkMode: !Ref Mode
        VpcConfig:
          Subnets: [!Ref Subnet]
