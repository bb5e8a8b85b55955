"""The tf.data pipelines that training reads: ours of examples, and the user's own."""
