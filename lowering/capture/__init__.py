"""From a model to a functional graph of the ops that the importer knows."""
