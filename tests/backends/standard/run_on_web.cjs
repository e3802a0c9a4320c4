// Runs a model in onnxruntime-web. Reads {model, feeds} as JSON, and writes the outputs or the error so.
const fs = require("fs");
const ort = require("onnxruntime-web");

const ARRAYS = { float32: Float32Array, float64: Float64Array, int64: BigInt64Array, uint8: Uint8Array, bool: Uint8Array };

async function main() {
  const { model, feeds } = JSON.parse(fs.readFileSync(0, "utf8"));
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(model), { logSeverityLevel: 4 });
  const tensors = Object.entries(feeds).map(([name, { type, dims, data }]) => {
    const bytes = Uint8Array.from(Buffer.from(data, "base64"));
    return [name, new ort.Tensor(type, new ARRAYS[type](bytes.buffer), dims)];
  });
  const results = await session.run(Object.fromEntries(tensors));
  const outputs = session.outputNames.map((name) => {
    const { type, dims, data } = results[name];
    return { type, dims, data: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64") };
  });
  return { outputs };
}

main().catch((error) => ({ error: String(error) })).then((answer) => console.log(JSON.stringify(answer)));
