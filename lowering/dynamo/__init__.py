"""The backend of `torch.compile`: splits Dynamo's graph into native regions and eager ops."""
