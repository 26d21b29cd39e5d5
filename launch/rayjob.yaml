# Runs a metamod command on a Ray cluster of its own: kubectl create -f launch/rayjob.yaml
# Set the command, the image (built from docker/Dockerfile), the volume claim and the sizes.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: metamod
spec:
  entrypoint: metamod eval preset=cluster out=/shared/runs ray.address=auto
  backoffLimit: 6 # after pre-emption or a failure, a new cluster continues where the last one stopped
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token # the operator keeps a random one in a Secret
    headGroupSpec:
      rayStartParams: &start
        object-store-memory: "1073741824" # KubeRay passes the CPUs, GPUs and memory of the limits below
      template: &node
        spec:
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: ray
              image: metamod-gpu:0.2.0 # its home and environment keep the head from contacting anyone
              workingDir: /shared
              env:
                - { name: HF_HOME, value: /shared/huggingface }
              envFrom:
                - secretRef: { name: metamod-keys, optional: true } # HF_TOKEN, WANDB_API_KEY, OPENAI_API_KEY
              resources:
                limits: { cpu: "64", memory: 512Gi, nvidia.com/gpu: "8" }
              volumeMounts:
                - { name: shared, mountPath: /shared }
                - { name: shm, mountPath: /dev/shm }
          volumes:
            - name: shared
              persistentVolumeClaim: { claimName: metamod } # ReadWriteMany
            - name: shm
              emptyDir: { medium: Memory, sizeLimit: 32Gi } # a container's 64 MB is too little for Ray and NCCL
    workerGroupSpecs:
      - groupName: workers
        replicas: 1 # nodes beside the head
        minReplicas: 0
        maxReplicas: 64
        rayStartParams: *start
        template: *node
