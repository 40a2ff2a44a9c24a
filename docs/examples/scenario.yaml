# Every key of a scenario for `ndforge rehearse --scenario FILE`. A scenario holds for one call.
# Without one, every size of the catalogue is open in 35 regions and their zones 1 to 3, every limit
# is 50,000, and the resources that your stacks bring by id exist.
quota:
  Standard_ND96isr_H100_v5: 96      # a size stands for its family's row
  cores: {limit: 350, used: 14}     # `used` is by others; rehearsed VMs count on top
restricted:
  - {size: ND96isr_H200_v5, region: eastus}
  - {size: ND96isr_H100_v5, zones: [2]}
notOffered: [Standard_D4s_v5]
noSpot: [ND96amsr_A100_v4]
unregistered: [AKSInfinibandSupport]   # features of the subscription
genericPools: true                  # AKS takes the generic resource's API version
withoutLustre: [westus3]
lustreInUse: 4                      # of 4 filesystems in a region
mayAssignRoles: false               # you are a Contributor, not an Owner
faults:                             # `path` and `body` are any part of the request's
  - {path: usages, status: 429, retryAfter: 1, times: 2}
  - {method: PUT, path: virtualMachineScaleSets, status: 409, code: AllocationFailed}
  - {method: PATCH, path: virtualMachineScaleSets, body: capacity, status: 409, code: SkuNotAvailable}
  - {method: PUT, path: natGateways, status: 502, after: true}   # it takes effect; the reply is lost
  - {method: PUT, path: virtualMachineScaleSets, seconds: 60, after: true}   # time to kill `up`
existing:                           # in place of what the stacks bring
  /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/corp: {location: eastus}
resizeTo: 10                        # someone resized the scale sets outside Pulumi
changed:                            # or changed anything else
  - {type: virtualMachineScaleSets, patch: {singlePlacementGroup: false}}
tenantPolicy: true                  # a policy adds an extension and a tag to the scale sets
missingImages: ["22.04.2020010101"]
setupFails: [1]                     # by instance id
hardwareFor: 6                      # further nodes of a scale set are listed, and fail to allocate
latestImage: "22.04.2026030101"     # the version that `latest` stands for
unhealthy: [2]                      # by instance id: the health extension's verdict
maintenance: [4]                    # a planned window, a week from today
evicted: [5]                        # deallocated, or deleted if that is the Spot policy; this lasts
