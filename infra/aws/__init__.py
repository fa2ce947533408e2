"""Every call to AWS. Only a spec that asks for AWS causes this package, and so boto3, to be imported."""
