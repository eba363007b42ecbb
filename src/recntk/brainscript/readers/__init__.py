"""A `reader` block as minibatches for a network's inputs."""
