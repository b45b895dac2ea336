name: plain-pulumi
description: Stackwire's units in an ordinary Pulumi program
runtime: python
