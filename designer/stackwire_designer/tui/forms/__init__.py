"""The forms for editing an instance, which are generated from its unit's declared args."""
