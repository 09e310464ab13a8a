// One core, with its instruction and data ports brought out and everything else tied off.
// Every request is granted at once. testbench.cpp answers it one clock later.
module top (
    input  logic        clock,
    input  logic        running,
    output logic        fetch,
    output logic [31:0] fetch_address,
    input  logic [31:0] fetch_word,
    output logic        access,
    output logic        writes,
    output logic [ 3:0] bytes,
    output logic [31:0] address,
    output logic [31:0] written_word,
    input  logic [31:0] read_word
);
  logic fetched, accessed;
  logic [31:0] instruction, data;

  always_ff @(posedge clock) begin
    fetched <= running & fetch;
    accessed <= running & access;
    instruction <= fetch_word;
    data <= read_word;
  end

  // Inputs that are left out read as 0.
`ifdef CV32E40P
  cv32e40p_top core (
      .boot_addr_i(32'hF000_0080),
      .fetch_enable_i(1'b1),
`else
  ibex_top #(
`ifdef IBEX_MAXPERF
      .RV32M(ibex_pkg::RV32MSingleCycle),
      .BranchTargetALU(1'b1),
      .WritebackStage(1'b1)
`endif
  ) core (
      .boot_addr_i(32'hF000_0000),
      .fetch_enable_i(ibex_pkg::IbexMuBiOn),
      .scan_rst_ni(1'b1),
`endif
      .clk_i(clock),
      .rst_ni(running),
      .instr_req_o(fetch),
      .instr_gnt_i(fetch),
      .instr_rvalid_i(fetched),
      .instr_addr_o(fetch_address),
      .instr_rdata_i(instruction),
      .data_req_o(access),
      .data_gnt_i(access),
      .data_rvalid_i(accessed),
      .data_we_o(writes),
      .data_be_o(bytes),
      .data_addr_o(address),
      .data_wdata_o(written_word),
      .data_rdata_i(data)
  );
endmodule
