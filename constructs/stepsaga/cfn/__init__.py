"""Reads what CDK synthesizes: cloud assemblies, CloudFormation templates and the IAM policies in them.

The local stack and `stepsaga preflight` are built on this package. Preflight must work on the base install, so nothing
here imports `aws_cdk` or moto.
"""
