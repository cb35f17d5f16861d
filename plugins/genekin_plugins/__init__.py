"""The built-in plugins. They use only `genekin.plugin` and `genekin.kernel`, as anyone's do."""
