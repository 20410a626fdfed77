"""Win and LGViT as the papers write them."""
