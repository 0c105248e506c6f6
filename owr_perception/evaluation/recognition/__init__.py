"""The open world recognition protocol of Fontanel et al."""
