// 1.5 * 1.5 + 2^-7 is a tie in BF16, as is that plus 2^-6. Each conversion sets its own rounding.
// words at 1000: 40104010
// words at 107c: 40104010 40124012
// words at 1100: 40114011
// listing: vst.conv.bf16.fp32
func.func @main() {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  %out_address = arith.constant 0x71000 : i32
  %out = "aie.buffer"(%out_address) : (i32) -> memref<?xbf16>
  %mode = arith.constant 60 : i32
  %factor = arith.constant dense<1.5> : vector<64xbf16>
  %small = arith.constant dense<0.0078125> : vector<64xf32>
  %step = arith.constant dense<0.015625> : vector<64xf32>
  %first = "aie.mac"(%small, %factor, %factor, %mode) : (vector<64xf32>, vector<64xbf16>, vector<64xbf16>, i32) -> vector<64xf32>
  %second = arith.addf %first, %step : vector<64xf32>
  %down = arith.truncf %first : vector<64xf32> to vector<64xbf16>
  %up = arith.truncf %second : vector<64xf32> to vector<64xbf16>
  %floor = "aie.narrow"(%second) {rounding = 0} : (vector<64xf32>) -> vector<64xbf16>
  vector.store %down, %out[%c0] : memref<?xbf16>, vector<64xbf16>
  vector.store %up, %out[%c64] : memref<?xbf16>, vector<64xbf16>
  vector.store %floor, %out[%c128] : memref<?xbf16>, vector<64xbf16>
  return
}
