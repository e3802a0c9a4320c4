"""What `--help` says of a command after its flags. The texts are shown as they are wrapped here."""

GENERAL = """\
`python -m tracer` is the same as `tracer`. Flags cannot be abbreviated. A list
may have spaces after its commas, and semicolons or tabs also separate passes
and options. An error is one line, with an exit status other than 0.

PopRT's spelling works too:
  tracer --input_model m.onnx --output_model out.onnx --output_dir folder
         --passes a,b --custom_pass_config f.py
  tracer --list_all_passes
"""

OPTIMIZE = """\
Files have default passes of their own, which `tracer passes` lists. The same
options switch those of functions. Below opset 11, only inlining, dead code and
common subexpressions run, and from opset 7 on remapping. See docs/optimize.md.

The result is compared with the original on made-up inputs. Floats must agree
to 1e-4 of an output's largest value, and all else exactly. For float64 the
bound is 1e-9, and for float16, fast_math or auto_mixed_precision it is 1e-2.
If they differ, nothing is written, unless your passes or one of those two
options may intend it.

The opset, the metadata, and the names, order and sizes of inputs and outputs
are kept. So are operators of other domains, even unread ones, and sequences,
maps and sparse tensors. A quantization annotation stays as long as its value
does. Up to IR version 3, initializers count as constants, though they are
listed as inputs. A model with training_info is refused, and so is one with
external data in a sparse tensor, a list of tensors or a function's default.

The output may be the input, and is replaced whole or not at all. External
weights, and any past 2 GB, go to <output>.data, and need their room twice
while an existing model is replaced. Links in the place of those two files are
replaced, not followed. If a killed process leaves a weights-<id>.data, run
`tracer optimize m.onnx -o m.onnx`, and then delete it and any .<id>.tmp.

Links to weights are followed wherever they lead, so look for links in an
archive that you do not trust.
"""

EXPORT = """\
For example:
  tracer export model.py:f --input "x:float32[batch,784]" --input rate=0.5

The function may be decorated or not, a method (file.py:model.predict) or a
block. Repeat --input for each argument, or join them with commas. A size is a
number, a name, or ? for a free size without a name. See docs/export.md.

A fixed value is a Python literal, or true, false, none, inf or nan in any
case. What another word means depends on the parameter's annotation, or else on
its default:
- A bool takes yes, on, no and off.
- A number takes no word, nor 0,5 for a float or 1,000 for an int.
- For text, every word is text, even none.
- If the type is open, a word is text, but yes, on, no and off are errors.

Quotes make text of any word. The shell removes one level of them, so write
--input "padding='same'".
"""
