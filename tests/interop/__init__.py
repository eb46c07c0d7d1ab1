"""Tarn beside the other programs that read and write Paimon tables."""
