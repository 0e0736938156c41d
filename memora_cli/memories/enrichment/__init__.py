"""Having a model write the cues of memories."""
