include "dialect/ControlOps.td"
include "dialect/GraphOps.td"
include "dialect/HandoverOps.td"
include "dialect/KernelOps.td"
