"""What users do with a model or a build, a package for each command."""
