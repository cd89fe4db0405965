"""Quantisation: the operators, the types, and the rules that keep values in integers.

DequantizeLinear computes nothing. It gives a `QuantizedTensor`, which passes from node to node in
place of the floats. An operator with a rule works on the integers; any other gets the floats. A
product gives an `Accumulator`, and its kernel is called once it is known what becomes of the sums.
"""
