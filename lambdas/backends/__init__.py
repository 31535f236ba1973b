"""The systems that the example sagas act on, kept in DynamoDB tables. They stand in for your own services."""
