"""From a query and a memory to a score: measure, name the features, weigh them."""
