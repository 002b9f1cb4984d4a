"""Amazon Bedrock's runtime: `converse`, `invoke` with each model's own format, and the `other` endpoints."""
