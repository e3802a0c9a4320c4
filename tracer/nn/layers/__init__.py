"""The layers, which `nn` presents. The recurrent ones are in `nn.rnn`, as in Gluon.

This folder may import the rest of `nn`.
"""
