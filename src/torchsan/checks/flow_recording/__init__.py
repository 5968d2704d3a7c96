"""Fills in the `FlowLog` of `report.flow` and `torchsan flow`, from what `Cuts` and `Contributions` know."""
