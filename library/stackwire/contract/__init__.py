"""The contract that units are written against. `stackwire` exports its public names."""
