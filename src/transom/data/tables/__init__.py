"""Tables whose rows name images: finding them, and telling what their columns hold."""
