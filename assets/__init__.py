"""What is computed: one package for each study, and the packages that they share."""
